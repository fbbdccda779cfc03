"""`chesslm import`: a Hugging Face checkpoint as a model folder, proved to give the same logits."""

import re
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from chesslm.data.vocabulary import load_vocabulary, read_vocabulary
from chesslm.measure.loss import validation_games, validation_losses
from chesslm.model import huggingface
from chesslm.model.batch import Batch, Group
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import training_flops
from chesslm.model.store import Card, load_model, save_model
from chesslm.model.transformer import Transformer
from chesslm.rules import tokens
from chesslm.runs import files
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Result, kind_of, read_result
from chesslm.runs.settings import as_list
from chesslm.runs.writer import Folder
from chesslm.settings import ImportSettings

EXPORTED_CARD = "chesslm.json"
_WANTED_FILES = ("*.json", "*.safetensors", "*.jinja", "*.txt", "*.model")
_TOKENS_IN_NAME = re.compile(r"model_[\d.]+[mb]_([\d.]+)B")  # as the study names its models
_PROBE_TOKENS, _TOLERANCE = 64, 1e-3


def import_model(settings: ImportSettings, folder: Folder) -> Result:
    runtime = Runtime(settings)
    if settings.input and kind_of(settings.input) == "import":
        model, card = load_model(settings.input, runtime)
    else:
        model, card = _convert(*((settings.input, None) if settings.input else _download(settings)))
    can_choose = not card["vocabulary"] and model.shape.vocab_size >= tokens.STUDY_VOCAB_SIZE
    if settings.style not in (None, card["style"]) and not can_choose:
        raise UserError(f"style={settings.style} needs a chess model with 85 tokens.")
    card["style"] = settings.style or card["style"]

    seen = settings.tokens or card["pretraining"]["tokens"]
    facts = card["pretraining"] | {"params": model.shape.params, "tokens": seen}
    facts["flops"] = seen and training_flops(model.shape.params, seen)
    is_tuned = card["style"] not in ("base", "text") or bool(card.keys() & {"sft", "rl"})
    if settings.games and is_tuned:
        raise UserError("This model has been tuned, so its loss is not a pretraining loss.")
    if settings.games:
        read_result(settings.games, "games", "text")
        ours, theirs = (
            each or {} for each in (read_vocabulary(settings.games), card["vocabulary"])
        )
        if ours.get("tokenizer") != theirs.get("tokenizer"):
            raise UserError(f"{settings.games} is not in this model's tokens.")
        rows = validation_games(settings.games, settings.val_tokens)
        model.to(runtime.device)
        facts |= validation_losses(model, runtime, settings.games, rows, settings.context)
    return facts | {
        "style": card["style"],
        "is_tuned": is_tuned,
        **card["imported"],
        "synthetic": card["synthetic"],
        "weights_sha256": save_model(folder.path, model, card | {"pretraining": facts}),
    }


def _download(settings: ImportSettings) -> tuple[Path, str]:
    assert settings.hub is not None
    owner, name, *inner = settings.hub.split("/")
    patterns = ["/".join([*inner, pattern]) for pattern in _WANTED_FILES]
    try:
        root = huggingface_hub.snapshot_download(
            f"{owner}/{name}",
            revision=settings.revision,
            allow_patterns=patterns,
            # A * matches any depth, and the study's repositories hold dozens of models.
            ignore_patterns=["/".join([*inner, "*/*"])],
        )
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(
            f"{settings.hub} is no folder, and the hub did not give it: {cause}"
        ) from None
    return Path(root, *inner), f"{settings.hub}@{Path(root).name}"


def _convert(path: Path, origin: str | None) -> tuple[Transformer, Card]:
    theirs = _load(path)
    model = huggingface.from_transformers(theirs)
    # The study's models hold a vocab.json, and a tokenizer that would have to be run as code.
    known = _token_ids(path)
    is_chess = len(known) >= tokens.PRETRAIN_VOCAB_SIZE and known == {
        name: i for i, name in enumerate(tokens.VOCABULARY[: len(known)])
    }
    style = "base" if len(known) < tokens.STUDY_VOCAB_SIZE else "tree"
    in_name = _TOKENS_IN_NAME.fullmatch(path.resolve().name)
    seen = round(float(in_name[1]) * 1e9) if in_name else None
    card = {
        "style": style if is_chess else "text",
        "vocabulary": None if is_chess else read_vocabulary(path) or _vocabulary(path, theirs),
        "context": theirs.config.max_position_embeddings,
        "pretraining": {"model": "imported", "tokens": seen},
        "synthetic": False,
        "excluded": [],  # nothing is known of what it has seen
    }
    if (path / EXPORTED_CARD).exists():
        card |= files.read_json(path / EXPORTED_CARD)
    card["imported"] = {
        "origin": origin or path.resolve().name,
        "rope_parameters": theirs.config.rope_parameters,
        "logit_gap": _logit_gap(model, theirs),
    }
    return model, card


def _load(path: Path) -> Any:
    if not (path / "config.json").is_file():
        raise UserError(f"{path} has no config.json. If it holds many models, name a subfolder.")
    config = files.read_json(path / "config.json")
    if config.get("model_type") not in huggingface.MODEL_TYPES:
        name = (config.get("architectures") or [config.get("model_type")])[0]
        raise UserError(f"This is a {name}. chesslm imports only Qwen3 and Llama.")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        huggingface.check_supported(
            transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
        )
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            path, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    except UserError:
        raise
    except Exception as error:  # transformers and safetensors have many kinds
        raise UserError(f"Cannot load {path}: {str(error).splitlines()[0]}") from None
    theirs, report = loaded
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise UserError(f"{path} lacks weights, such as {min(report['missing_keys'])}.")
    return theirs


def _vocabulary(path: Path, theirs: Any) -> dict[str, Any]:
    vocabulary = load_vocabulary(str(path))
    ends = as_list(theirs.generation_config.eos_token_id)
    return vocabulary | {"other_ends": [end for end in ends if end != vocabulary["eos"]]}


def _token_ids(path: Path) -> dict[str, int]:
    if (path / "vocab.json").exists():
        return files.read_json(path / "vocab.json")
    if (path / "tokenizer.json").exists():
        return files.read_json(path / "tokenizer.json")["model"]["vocab"]
    return {}


@torch.no_grad()
def _logit_gap(model: Transformer, theirs: Any) -> float:
    generator = torch.Generator().manual_seed(0)
    row = torch.randint(model.shape.vocab_size, (_PROBE_TOKENS + 1,), generator=generator)
    batch = Batch([Group((), [row.numpy()])])
    ours = model.logits(batch.tokens_N, batch.positions_N, batch.attend, batch.outputs)
    expected = theirs(row[None, :-1]).logits[0]
    gap = (ours - expected).abs().max().item()
    if not gap <= _TOLERANCE * max(1, expected.abs().max()):
        raise UserError(f"The converted model's logits differ from transformers' by {gap:.3g}.")
    return gap
