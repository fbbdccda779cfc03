"""A text model's tokenizer, to and from transformers."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from chesslm.config.fields import as_list
from chesslm.data.vocabulary import Vocabulary
from chesslm.domains.math.tokenizer import QUESTION, load_vocabulary
from chesslm.exchange.token_lists import beginning_with


def to_tokenizer(vocabulary: Vocabulary) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(vocabulary.tokenizer))
    bos, eos = (
        None if token is None else tokenizer.id_to_token(token)
        for token in (vocabulary.bos, vocabulary.eos)
    )
    if (
        vocabulary.bos is not None and tokenizer.post_processor is None
    ):  # one that was trained on the spot
        tokenizer.post_processor = beginning_with(str(bos), vocabulary.bos)
    before, after = (f"{{{{ {json.dumps(part)} }}}}" for part in vocabulary.prompt.split(QUESTION))
    template = vocabulary.chat_template or before + "{{ messages[-1].content }}" + after
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=bos,
        eos_token=eos,
        pad_token=eos,
        chat_template=template,
    )


def vocabulary_of(folder: Path, model: Any) -> Vocabulary:
    """Of a transformers model in `folder`. Its generation config may name further end tokens."""
    vocabulary = load_vocabulary(str(folder))
    ends = as_list(model.generation_config.eos_token_id)
    return vocabulary.replace(other_ends=[end for end in ends if end != vocabulary.eos])
