"""Validation loss, scored one way whatever the training recipe."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from chesslm.data.shards import Corpus, windows
from chesslm.model.batch import pack_rows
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


def mean_loss(model: Transformer, runtime: Runtime, rows: Sequence[np.ndarray]) -> float:
    """Nats for each token after a row's first, in fp32 on any device."""
    budget = runtime.micro_tokens(model.shape)
    with torch.no_grad(), memory_advice("micro_tokens", budget):
        batches = pack_rows(ranks.share(rows), budget)
        total = float(sum(model(batch.to(runtime.device)).double().sum() for batch in batches))
    return -sum(ranks.gather(total)) / sum(len(row) - 1 for row in rows)


def validation_losses(
    model: Transformer,
    runtime: Runtime,
    folder: Path,
    rows: Sequence[np.ndarray],
    context: int,
    loss: float | None = None,
) -> dict[str, float | str]:
    """`loss` is the rows' `mean_loss`, if that is known already."""
    loss = mean_loss(model, runtime, rows) if loss is None else loss
    targets = sum(len(row) - 1 for row in rows)
    unit, count = domains.of_corpus(folder).count_units(folder, rows)
    return {
        "val_loss": loss,
        f"val_loss_per_{unit}": loss * targets / count,
        # The paper's protocol: windows begin anywhere, so the model often cannot know the position.
        "val_loss_windowed": mean_loss(model, runtime, windows(np.concatenate(rows), context)),
        # Losses compare only where this is equal.
        "val_set": files.sha256_of_json([row.tolist() for row in rows])[:16],
    }
