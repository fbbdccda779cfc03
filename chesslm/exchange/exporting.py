"""`chesslm export`: a folder that transformers loads, proved to give the same logits."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from chesslm.data.vocabulary import write_vocabulary
from chesslm.exchange.importing import EXPORTED_CARD
from chesslm.exchange.settings import ExportSettings
from chesslm.exchange.token_lists import tokenizer_of_names
from chesslm.model.card import ModelCard
from chesslm.model.huggingface import check_logits, to_transformers
from chesslm.model.runtime import Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.model.transformer import Transformer
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import Result, is_done, kind_of, read_result, run_of_checkpoint
from chesslm.store.result_fields import EvalResult, RlResult
from chesslm.store.writer import Folder
from chesslm.tasks import baselines, domains
from chesslm.utils import files
from chesslm.utils.errors import UserError

_SCORES_HEADER = "| Puzzles | pass@1 | 95% interval | With no model |\n|---|---|---|---|"


def export_model(settings: ExportSettings, folder: Folder) -> Result:
    plain = Runtime(RuntimeSettings(device="cpu", kernels=False))  # the model as it is written
    model, card = load_model(settings.init, plain, settings.step)
    text = "\n".join(_model_card(settings, card))
    transformers.logging.disable_progress_bar()
    # Written aside, so that files which fail the check are never mistaken for the model.
    with tempfile.TemporaryDirectory(dir=folder.path, suffix=files.PARTIAL_SUFFIX) as name:
        draft = Path(name)
        _save(model, card, draft)
        loaded = transformers.AutoModelForCausalLM.from_pretrained(draft, dtype=torch.float32)
        gap = check_logits(model, loaded)
        for file in draft.iterdir():
            file.replace(folder.path / file.name)
    files.write_text(folder.path / "README.md", text + "\n")
    files.write_json(folder.path / EXPORTED_CARD, card.to_json())  # for `chesslm import`
    write_vocabulary(folder.path, card.vocabulary)
    return {"model_type": loaded.config.model_type, "params": model.shape.params, "logit_gap": gap}


def _save(model: Transformer, card: ModelCard, out: Path) -> None:
    domain = domains.get(card.domain)
    names = [*domain.token_names, *card.new_tokens][: card.architecture.vocab_size]
    tokenizer = tokenizer_of_names(names, card.bos) if names else domain.export_tokenizer(card)
    config = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")
    }
    if card.vocabulary and card.vocabulary.other_ends:
        config["eos_token_id"] = [card.vocabulary.eos, *card.vocabulary.other_ends]
    if card.imported:
        config["rope_parameters"] = card.imported.rope_parameters
    converted = to_transformers(model, **config, max_position_embeddings=card.context)
    converted.save_pretrained(out)
    tokenizer.save_pretrained(out)
    _add_older_keys(out, converted.config.rope_parameters)


def _add_older_keys(out: Path, rope: dict[str, Any]) -> None:
    """For transformers 4, and vLLM on it, which would silently take another RoPE."""
    scaling = {key: value for key, value in rope.items() if key != "rope_theta"}
    stretched = {} if rope["rope_type"] == "default" else {"rope_scaling": scaling}
    inputs = {"model_input_names": ["input_ids", "attention_mask"]}
    for name, keys in (
        ("config.json", {"rope_theta": rope["rope_theta"], **stretched}),
        ("tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **inputs}),
    ):
        files.write_json(out / name, files.read_json(out / name) | keys)


def _model_card(settings: ExportSettings, card: ModelCard) -> Iterator[str]:
    pretraining = card.pretraining
    yield "---\nlibrary_name: transformers\npipeline_tag: text-generation"
    yield f"tags: [chesslm, {card.domain}]\n---\n"
    yield f"# A {card.domain} model of {card.architecture.params:,} parameters\n"
    domain = domains.get(card.domain)
    yield f"{domain.prompt_usage.get(card.prompt, '')} {domain.styles[card.style].usage}".strip()
    yield "\n## Data\n"
    if card.imported:
        yield f"- Imported from {_as_code(card.imported.origin)}, whose licence applies."
    for corpus in card.corpora:
        yield f"- Pretraining data: {', '.join(map(_as_code, corpus))}."
    seen = f"{pretraining.tokens:,}" if pretraining.tokens else "not known"
    yield f"- Pretraining tokens: {seen}."
    if card.sft:
        yield f"- SFT: {card.sft.examples:,} examples of format {card.style}."
    if card.rl and card.rl.step:
        yield f"- RL: {card.rl.step:,} steps, {card.rl.rollouts:,} rollouts."
    if card.synthetic:
        yield "- **The data are synthetic**, in whole or in part."
    loss = f"{pretraining.val_loss:.4f} nats per token" if pretraining.val_loss else "not measured"
    yield f"\n## Loss\n\nValidation loss before any tuning: {loss}.\n\n## Scores\n"
    scores = [row for path in settings.scores for row in _scores(path, card)]
    folder = run_of_checkpoint(settings.init) or settings.init
    if kind_of(folder) == "rl" and is_done(folder):
        run = read_result(folder, "rl")
        name = f"val, all sources pooled, during RL{_doubt(run)}"
        own = [point for point in run["curve"] if point["weights_sha256"] == card.weights_sha256]
        scores += [_score_row(name, point) for point in own[:1]]  # a step may change no weight
    yield ("\n".join([_SCORES_HEADER, *scores]) if scores else "Not measured.")


def _scores(path: Path, card: ModelCard) -> Iterator[str]:
    result = read_result(path, "eval")
    own = [p for p in result.get("curve", [result]) if p["weights_sha256"] == card.weights_sha256]
    if not own:
        raise UserError(f"{path} scores other weights than these.")
    for source, part in own[0]["by_source"].items():
        yield _score_row(f"{result['split']}, {source} ({part['puzzles']:,}){_doubt(result)}", part)


def _doubt(result: EvalResult | RlResult) -> str:
    return ", perhaps seen in training" if result["may_be_contaminated"] else ""


def _score_row(name: str, score: Mapping[str, Any]) -> str:
    low, high = score["pass@1_ci"]
    baseline = baselines.strongest(score)
    trivial = f"{baseline.score:.1%}, by {baseline.name}" if baseline else ""
    return f"| {name} | {score['pass@1']:.1%} | {low:.1%} to {high:.1%} | {trivial} |"


def _as_code(text: str) -> str:
    return "`" + re.sub(r"[`\s]+", " ", text) + "`"
