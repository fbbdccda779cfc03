"""Validation loss, scored one way whatever the training recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from chesslm.data.shards import Corpus, prompt_end_of, windows
from chesslm.model.batch import after_prompts, pack_rows
from chesslm.model.runtime import Runtime, memory_advice
from chesslm.model.transformer import Transformer
from chesslm.tasks import domains
from chesslm.utils import files, ranks
from chesslm.utils.errors import UserError


def validation_rows(folder: Path, max_tokens: int) -> list[np.ndarray]:
    """All validation sequences or, past `max_tokens`, evenly spaced ones."""
    corpus = Corpus(folder, "val")
    if not len(corpus.lengths):
        raise UserError(
            f"{folder} has no validation split. Give it more data, or raise val_share=."
        )
    stride = -(-int(corpus.lengths.sum()) // max_tokens)
    return corpus.read(np.arange(0, len(corpus.lengths), stride))


def scored_parts(rows: Sequence[np.ndarray], prompt_end: int | None) -> Sequence[Any]:
    """Each row without its prompt. All of a part's tokens but the first are targets."""
    return rows if prompt_end is None else [x.rows[0] for x in after_prompts(rows, prompt_end)]


def mean_loss(
    model: Transformer, runtime: Runtime, rows: Sequence[np.ndarray], prompt_end: int | None = None
) -> float:
    """Nats for each token after a row's first, or after its prompt, in fp32 on any device."""
    budget = runtime.micro_tokens(model.shape)
    with torch.no_grad(), memory_advice("micro_tokens", budget):
        batches = pack_rows(ranks.share(rows), budget, prompt_end=prompt_end)
        total = float(sum(model(batch.to(runtime.device)).double().sum() for batch in batches))
    return -sum(ranks.gather(total)) / sum(ranks.gather(sum(each.outputs for each in batches)))


def validation_losses(
    model: Transformer,
    runtime: Runtime,
    folder: Path,
    rows: Sequence[np.ndarray],
    context: int,
    loss: float | None = None,
) -> dict[str, float | str]:
    """`loss` is the rows' `mean_loss`, if that is known already."""
    prompt_end = prompt_end_of(folder)
    loss = mean_loss(model, runtime, rows, prompt_end) if loss is None else loss
    parts = scored_parts(rows, prompt_end)
    unit, count = domains.of_corpus(folder).count_units(folder, parts)
    losses: dict[str, float | str] = {
        "val_loss": loss,
        f"val_loss_per_{unit}": loss * sum(len(part) - 1 for part in parts) / count,
        # Losses compare only where this is equal.
        "val_set": files.sha256_of_json([row.tolist() for row in rows])[:16],
    }
    if prompt_end is None:
        # The paper's protocol: windows begin anywhere, so the model often cannot know the position.
        anywhere = windows(np.concatenate(rows), context)
        losses["val_loss_windowed"] = mean_loss(model, runtime, anywhere)
    return losses
