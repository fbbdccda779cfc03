"""A text model's tokenizer, to and from transformers."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from chesslm.config.fields import as_list
from chesslm.domains.math.tokenizer import QUESTION, load_vocabulary
from chesslm.exchange.token_lists import beginning_with
from chesslm.model.card import ModelCard
from chesslm.tasks.domain import Recognised


def tokenizer_of_card(card: ModelCard) -> Any:
    vocabulary = card.vocabulary
    assert vocabulary is not None
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(vocabulary.tokenizer))
    bos, eos = (
        None if token is None else tokenizer.id_to_token(token)
        for token in (vocabulary.bos, vocabulary.eos)
    )
    if vocabulary.bos is not None and tokenizer.post_processor is None:  # trained on the spot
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


def recognise(folder: Path, model: Any) -> Recognised:
    """Any transformers model that an earlier domain has not claimed is taken for a text model."""
    vocabulary = load_vocabulary(str(folder))
    ends = as_list(model.generation_config.eos_token_id)  # it may name further end tokens
    other_ends = [end for end in ends if end != vocabulary.eos]
    return Recognised("text", vocabulary.replace(other_ends=other_ends))
