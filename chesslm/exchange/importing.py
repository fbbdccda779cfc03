"""`chesslm import`: a Hugging Face checkpoint as a model folder, proved to give the same logits."""

import re
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from chesslm.data.vocabulary import read_vocabulary
from chesslm.eval.loss import validation_losses, validation_rows
from chesslm.exchange.settings import ImportSettings
from chesslm.model import huggingface
from chesslm.model.card import ModelCard, Origin, Pretraining, prompt_of
from chesslm.model.runtime import Runtime
from chesslm.model.sizes import training_flops
from chesslm.model.transformer import Transformer
from chesslm.model.weights import save_model, sha256_of
from chesslm.sampling.fast_paths import load_model
from chesslm.store.contract import Result, kind_of
from chesslm.store.writer import Folder
from chesslm.tasks import domains
from chesslm.tasks.domains import task_of
from chesslm.utils import files
from chesslm.utils.errors import UserError

EXPORTED_CARD = "chesslm.json"
_WANTED_FILES = ("*.json", "*.safetensors", "*.jinja", "*.txt", "*.model")
_TOKENS_IN_NAME = re.compile(r"model_[\d.]+[mb]_([\d.]+)B")  # as the paper names its models


def import_model(settings: ImportSettings, folder: Folder) -> Result:
    runtime = Runtime(settings)
    if settings.input and kind_of(settings.input) == "import":
        model, card = load_model(settings.input, runtime)
    else:
        model, card = _convert(*((settings.input, None) if settings.input else _download(settings)))
    assert card.imported is not None
    origin, domain = card.imported.to_json(), domains.get(card.domain)
    if settings.style not in (None, card.style):
        card = card.replace(style=settings.style)
        if card.style not in domain.styles or task_of(card).vocab_size > model.shape.vocab_size:
            raise UserError(
                f"style={card.style} does not suit a {domain.name} model with "
                f"{model.shape.vocab_size:,} tokens."
            )
    if settings.bos not in (None, card.bos):
        if card.vocabulary:
            raise UserError("bos= is for chess models. A text model's template makes its prompts.")
        card = card.replace(bos=settings.bos)

    tokens = settings.tokens or card.pretraining.tokens
    flops = tokens and training_flops(model.shape.params, tokens)
    pretraining = card.pretraining.replace(params=model.shape.params, tokens=tokens, flops=flops)
    is_tuned = card.style != domain.pretrained_format.name or bool(card.sft or card.rl)
    if settings.games and is_tuned:
        raise UserError("This model has been tuned, so its loss is not a pretraining loss.")
    if settings.games:
        ours, theirs = (
            x and x.tokenizer for x in (read_vocabulary(settings.games), card.vocabulary)
        )
        if domains.of_corpus(settings.games) is not domain or ours != theirs:
            raise UserError(f"{settings.games} is not in this model's tokens.")
        if (prompt := prompt_of(settings.games)) != card.prompt:
            raise UserError(f"{settings.games} has prompt={prompt}, which this model cannot read.")
        rows = validation_rows(settings.games, settings.val_tokens)
        model.to(runtime.device)
        losses = validation_losses(model, runtime, settings.games, rows, settings.context)
        pretraining = pretraining.replace(**losses)
    return pretraining.to_json() | {
        "style": card.style,
        "is_tuned": is_tuned,
        **origin,
        "synthetic": card.synthetic,
        "weights_sha256": save_model(folder.path, model, card.replace(pretraining=pretraining)),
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
            # A * matches any depth, and the paper's repositories hold dozens of models.
            ignore_patterns=["/".join([*inner, "*/*"])],
        )
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(
            f"{settings.hub} is no folder, and the hub did not give it: {cause}"
        ) from None
    return Path(root, *inner), f"{settings.hub}@{Path(root).name}"


def _convert(path: Path, origin: str | None) -> tuple[Transformer, ModelCard]:
    theirs = _load(path)
    model = huggingface.from_transformers(theirs)
    if (path / EXPORTED_CARD).exists():
        card = ModelCard.from_json(files.read_json(path / EXPORTED_CARD), read_vocabulary(path))
        card = card if sha256_of(model) == card.weights_sha256 else _changed_elsewhere(card)
    else:
        card = _first_card(path, model, theirs)
    imported = Origin(
        origin=origin or path.resolve().name,
        rope_parameters=theirs.config.rope_parameters,
        logit_gap=huggingface.check_logits(model, theirs),
    )
    return model, card.replace(imported=imported)


def _changed_elsewhere(card: ModelCard) -> ModelCard:
    """It still reads and answers in the same way, but its loss and what it has seen are unknown."""
    params = card.pretraining.params
    pretraining = Pretraining(model="imported", params=params, tokens=None, flops=None)
    return card.replace(pretraining=pretraining, excluded=[], reading={})


def _first_card(path: Path, model: Transformer, theirs: Any) -> ModelCard:
    """For a model from elsewhere, which belongs to the first domain that knows its tokens."""
    in_name = _TOKENS_IN_NAME.fullmatch(path.resolve().name)
    tokens = round(float(in_name[1]) * 1e9) if in_name else None
    for domain in domains.every():
        if found := domain.recognise(path, theirs):
            return ModelCard(
                domain=domain.name,
                style=found.style,
                vocabulary=found.vocabulary,
                architecture=model.shape,
                context=theirs.config.max_position_embeddings,
                pretraining=Pretraining(
                    model="imported", params=model.shape.params, tokens=tokens, flops=None
                ),
                synthetic=False,
                excluded=[],  # nothing is known of what it has seen
            )
    raise UserError(f"No domain knows the tokens of {path}.")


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
    if report["unexpected_keys"]:  # it would drop them
        raise UserError(f"{path} has unknown weights, such as {min(report['unexpected_keys'])}.")
    return theirs
