"""`chesslm export`: a folder that transformers loads without custom code."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from chesslm.data.vocabulary import QUESTION, VOCABULARY
from chesslm.exchange.importing import EXPORTED_CARD
from chesslm.model.huggingface import to_transformers
from chesslm.model.runtime import Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.model.store import DEFAULT_CONTEXT, Card, load_model
from chesslm.rules import tokens
from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Result, kind_of, read_result
from chesslm.runs.writer import Folder
from chesslm.settings import ExportSettings

_ANSWERS = "a move and `<call_env>`. Append the opponent's reply, and it plays on"
_STYLES = {
    "base": "It continues the game.",
    "answer": f"It writes {_ANSWERS}.",
    "tree": f"End the prompt with `<T>`. It writes lines, `</T>`, {_ANSWERS}.",
    "reflection": f"End the prompt with `<T>`. It writes a move, its check, `</T>`, {_ANSWERS}.",
    "skill": f"End the prompt with `<T>`. It writes a skill's name, `</T>`, {_ANSWERS}.",
}


def export_model(settings: ExportSettings, folder: Folder) -> Result:
    model, card = load_model(settings.init, Runtime(RuntimeSettings(device="cpu")), settings.step)
    text = "\n".join(_model_card(settings, card))
    vocabulary, rope = card.pop("vocabulary"), card.get("imported", {}).get("rope_parameters")
    tokenizer = (
        _text_tokenizer(vocabulary) if vocabulary else _chess_tokenizer(model.shape.vocab_size)
    )
    config = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")
    }
    if vocabulary and vocabulary.get("other_ends"):
        config["eos_token_id"] = [vocabulary["eos"], *vocabulary["other_ends"]]
    config["max_position_embeddings"] = card.get("context", DEFAULT_CONTEXT)
    transformers.logging.disable_progress_bar()
    converted = to_transformers(model, **config, **({"rope_parameters": rope} if rope else {}))
    converted.save_pretrained(folder.path)
    tokenizer.save_pretrained(folder.path)
    _add_older_keys(folder.path, converted.config.rope_parameters)
    files.write_text(folder.path / "README.md", text + "\n")
    files.write_json(folder.path / EXPORTED_CARD, card)  # for `chesslm import`
    if vocabulary:
        files.write_json(folder.path / VOCABULARY, vocabulary)
    return {"model_type": converted.config.model_type, "params": model.shape.params}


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


def _chess_tokenizer(size: int) -> Any:
    names = tokens.VOCABULARY[:size]
    ids = {name: i for i, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    pattern = tokenizers.Regex("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    split = tokenizers.pre_tokenizers
    tokenizer.pre_tokenizer = split.Sequence(
        [split.WhitespaceSplit(), split.Split(pattern, "isolated")]
    )
    tokenizer.post_processor = _beginning_with("<bos>", tokens.BOS)
    special = {
        "bos_token": "<bos>",
        "eos_token": "<eos>",
        "unk_token": "<unk>",
        "pad_token": "<bos>",
    }
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def _text_tokenizer(vocabulary: dict[str, Any]) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(vocabulary["tokenizer"]))
    bos, eos = (
        None if vocabulary[k] is None else tokenizer.id_to_token(vocabulary[k])
        for k in ("bos", "eos")
    )
    if bos and tokenizer.post_processor is None:  # one that was trained on the spot
        tokenizer.post_processor = _beginning_with(bos, vocabulary["bos"])
    before, after = (
        f"{{{{ {json.dumps(part)} }}}}" for part in vocabulary["prompt"].split(QUESTION)
    )
    template = vocabulary.get("chat_template") or before + "{{ messages[-1].content }}" + after
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=bos,
        eos_token=eos,
        pad_token=eos,
        chat_template=template,
    )


def _beginning_with(name: str, token: int) -> Any:
    return tokenizers.processors.TemplateProcessing(f"{name} $A", special_tokens=[(name, token)])


def _model_card(settings: ExportSettings, card: Card) -> Iterator[str]:
    facts, is_text = card["pretraining"], bool(card["vocabulary"])
    yield "---\nlibrary_name: transformers\npipeline_tag: text-generation"
    yield f"tags: [chesslm, {'math' if is_text else 'chess'}]\n---\n"
    yield f"# A {'math' if is_text else 'chess'} model of {facts['params']:,} parameters\n"
    if is_text:
        yield "Give it a question through `tokenizer.apply_chat_template`."
    else:
        yield "Give it a game from its start, as in `Pe2e4 Pe7e5 Ng1f3`."
        yield _STYLES[card["style"]]
    yield "\n## Data\n"
    if "imported" in card:
        yield f"- Imported from {_as_code(card['imported']['origin'])}, whose licence applies."
    for corpus in card.get("corpora", []):
        yield f"- Pretraining data: {', '.join(map(_as_code, corpus))}."
    seen = f"{facts['tokens']:,}" if facts["tokens"] else "not known"
    yield f"- Pretraining tokens: {seen}."
    if "sft" in card:
        yield f"- SFT: {card['sft']['examples']:,} examples of format {card['style']}."
    if card.get("rl", {}).get("step"):
        yield f"- RL: {card['rl']['step']:,} steps of GRPO, {card['rl']['rollouts']:,} rollouts."
    if card["synthetic"]:
        yield "- **The data are synthetic**, in whole or in part."
    loss = f"{facts['val_loss']:.4f} nats per token" if "val_loss" in facts else "not measured"
    yield f"\n## Loss\n\nValidation loss before any tuning: {loss}.\n\n## Scores\n"
    scores = [row for path in settings.scores for row in _scores(path, card)]
    if kind_of(settings.init) == "rl":
        run = read_result(settings.init)
        scores += [
            _score_row(f"val, during RL{_doubt(run)}", point)
            for point in run["curve"]
            if point["weights_sha256"] == card["weights_sha256"]
        ]
    yield (
        "\n".join(["| Puzzles | pass@1 | 95% interval |\n|---|---|---|", *scores])
        if scores
        else "Not measured."
    )


def _scores(path: Path, card: Card) -> Iterator[str]:
    result = read_result(path, "eval")
    own = [
        p for p in result.get("curve", [result]) if p["weights_sha256"] == card["weights_sha256"]
    ]
    if not own:
        raise UserError(f"{path} scores other weights than these.")
    for source, part in own[0]["by_source"].items():
        yield _score_row(f"{result['split']}, {source} ({part['puzzles']:,}){_doubt(result)}", part)


def _doubt(result: Result) -> str:
    return ", perhaps seen in training" if result["may_be_contaminated"] else ""


def _score_row(name: str, score: dict[str, Any]) -> str:
    low, high = score["pass@1_ci"]
    return f"| {name} | {score['pass@1']:.1%} | {low:.1%} to {high:.1%} |"


def _as_code(text: str) -> str:
    return "`" + re.sub(r"[`\s]+", " ", text) + "`"
