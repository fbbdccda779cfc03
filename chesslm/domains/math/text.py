"""`chesslm text`: documents, mixed by weight, cleared of test problems, as shards of tokens."""

import itertools
import logging
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from chesslm.data import tables
from chesslm.data.shards import Corpus, ShardWriter, windows
from chesslm.data.vocabulary import Vocabulary, read_vocabulary, write_vocabulary
from chesslm.domains.math import arithmetic
from chesslm.domains.math.ngrams import Ngrams
from chesslm.domains.math.problems import held_out_ngrams
from chesslm.domains.math.settings import TextSettings
from chesslm.domains.math.tokenizer import Tokenizer, load_vocabulary, train_vocabulary
from chesslm.store.contract import Result, digest_of, read_result
from chesslm.store.writer import Folder
from chesslm.utils import files
from chesslm.utils.errors import UserError

SPLITS = ("train", "val")
_DOCUMENTS_AT_ONCE = 512
_DOCUMENTS_FOR_TOKENIZER = 20_000  # from each input
log = logging.getLogger(__name__)
# Why a document was dropped, or its split and its tokens.
Document = tuple[str, list[int]]


def prepare_text(settings: TextSettings, folder: Folder) -> Result:
    held_out = [held_out_ngrams(path) for path in settings.exclude]
    progress_file, count = folder.state / "progress.json", max(1, len(settings.input))
    vocabulary = read_vocabulary(folder.path) or _vocabulary(settings, held_out, count)
    tokenizer = Tokenizer(vocabulary)
    state: dict[str, Any] = {"shards": 0, "read": [0] * count, "tokens": [0] * count, "counts": {}}
    if progress_file.exists():
        state = files.read_json(progress_file)
    counts = Counter(state["counts"])
    writer = ShardWriter(folder.path, SPLITS, tokenizer.size, state["shards"])
    waiting: dict[str, list[list[int]]] = {split: [] for split in SPLITS}

    def flush() -> None:
        for split, rows in waiting.items():
            tokens = np.fromiter(itertools.chain(*rows), np.int64)
            writer.append(split, tokens, np.array([len(row) for row in rows]))
            counts.update({split: len(rows), f"{split}_tokens": len(tokens)})
            rows.clear()

    if settings.val and not state["shards"]:
        shared = Corpus(settings.val, "val")
        waiting["val"] = [row.tolist() for row in shared.read(range(len(shared)))]
    sources = [
        _documents(itertools.islice(_texts(settings, i), read, None), settings, tokenizer, held_out)
        for i, read in enumerate(state["read"])
    ]
    with tqdm(
        total=settings.tokens, desc="text", unit_scale=True, leave=False, disable=None
    ) as bar:
        for kind, tokens in _mixed(sources, settings, state):
            if kind not in SPLITS:
                counts[kind] += 1
                continue
            waiting[kind] += windows(tokens, settings.context)
            bar.update(len(tokens))
            if len(waiting["train"]) >= _DOCUMENTS_AT_ONCE:
                flush()
            if writer.tokens_in_shard >= settings.shard_tokens:
                writer.next_shard()
                write_vocabulary(folder.path, vocabulary)
                files.write_json(progress_file, state | {"shards": writer.number, "counts": counts})
    flush()
    if not counts["train"]:
        raise UserError("No document is left to train on.")
    writer.finish()
    write_vocabulary(folder.path, vocabulary)
    sizes = {key: counts.pop(key, 0) for split in SPLITS for key in (split, f"{split}_tokens")}
    return sizes | {
        "tokens": sizes["train_tokens"] + sizes["val_tokens"],
        "tokens_by_input": state["tokens"],
        "val_share": read_result(settings.val)["val_share"] if settings.val else settings.val_share,
        "vocab_size": tokenizer.size,
        "skipped": counts,
        "excluded": [digest_of(path) for path in settings.exclude],
        "synthetic": bool(settings.source),
    }


def _mixed(
    sources: list[Iterator[Document]], settings: TextSettings, state: dict[str, Any]
) -> Iterator[Document]:
    """Always from the input furthest behind its weight. Without weights, all of each in turn."""
    live, weights = list(range(len(sources))), settings.weights
    while live and sum(state["tokens"]) < (settings.tokens or math.inf):
        i = min(live, key=lambda i: state["tokens"][i] / weights[i]) if weights else live[0]
        if document := next(sources[i], None):
            state["read"][i] += 1
            state["tokens"][i] += len(document[1])
            yield document
        elif weights:
            log.warning("%s ran out, so the mix ends here.", settings.input[i])
            return
        else:
            live.remove(i)


def _texts(settings: TextSettings, number: int) -> Iterator[str]:
    if settings.source:
        return arithmetic.documents(settings.seed, settings.step_shares)
    rows = tables.read_table(settings.input[number], [settings.column])
    return (row.cells[settings.column] for row in rows)


def _documents(
    texts: Iterator[str], settings: TextSettings, tokenizer: Tokenizer, held_out: list[Ngrams]
) -> Iterator[Document]:
    # Another folder's validation documents must stay out of training here too.
    val_share = read_result(settings.val)["val_share"] if settings.val else None
    while batch := list(itertools.islice(texts, _DOCUMENTS_AT_ONCE)):
        for text, tokens in zip(batch, tokenizer.documents(batch), strict=True):
            place = zlib.crc32(text.encode()) / 2**32
            if not text:
                yield "empty", []
            elif any(each.found_in(text) for each in held_out):
                yield "overlaps_held_out", []
            elif val_share is None:
                yield "val" if place < settings.val_share else "train", tokens
            else:
                yield ("kept_for_val", []) if place < val_share else ("train", tokens)


def _vocabulary(settings: TextSettings, held_out: list[Ngrams], inputs: int) -> Vocabulary:
    if settings.val:
        read_result(settings.val, "text")
    if folder := settings.val or settings.tokenizer:
        return read_vocabulary(folder) or load_vocabulary(str(folder))
    if settings.hub_tokenizer:
        return load_vocabulary(settings.hub_tokenizer)
    sample = [
        text
        for number in range(inputs)
        for text in itertools.islice(_texts(settings, number), _DOCUMENTS_FOR_TOKENIZER)
        if not any(each.found_in(text) for each in held_out)
    ]
    return train_vocabulary(sample, settings.vocab_size)
