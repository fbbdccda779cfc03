"""Fixed lists of tokens, to and from the files that transformers reads."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from chesslm.utils import files


def tokenizer_of_names(names: Sequence[str], adds_bos: bool) -> Any:
    """Needs no spaces between tokens: at each place it takes the longest name."""
    ids = {name: i for i, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    pattern = tokenizers.Regex("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    split = tokenizers.pre_tokenizers
    tokenizer.pre_tokenizer = split.Sequence(
        [split.WhitespaceSplit(), split.Split(pattern, "isolated")]
    )
    if adds_bos:
        tokenizer.post_processor = beginning_with("<bos>", ids["<bos>"])
    special = {
        "bos_token": "<bos>",
        "eos_token": "<eos>",
        "unk_token": "<unk>",
        "pad_token": "<eos>",  # without a mask, transformers hides every token that pads
    }
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def beginning_with(name: str, token: int) -> Any:
    return tokenizers.processors.TemplateProcessing(f"{name} $A", special_tokens=[(name, token)])


def read_token_ids(path: Path) -> dict[str, int]:
    if (path / "vocab.json").exists():
        return files.read_json(path / "vocab.json")
    if (path / "tokenizer.json").exists():
        return files.read_json(path / "tokenizer.json")["model"]["vocab"]
    return {}
