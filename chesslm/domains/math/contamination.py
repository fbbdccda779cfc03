"""For `verify`: that nothing which was trained on overlaps a validation or test question."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from chesslm.data.trace_store import prompts_and_responses
from chesslm.domains.math.ngrams import Ngrams
from chesslm.domains.math.problems import held_out_ngrams, load_problems
from chesslm.domains.math.tokenizer import stored_documents, tokenizer_of
from chesslm.store.contract import kind_of, read_result
from chesslm.tasks.domain import Finding


def find_overlaps(
    path: Path, problems: list[Path], traces: list[Path], texts: list[Path]
) -> Iterator[Finding]:
    """Text is decoded from the stored tokens, which are what a model sees."""

    def check(folder: Path, what: str, items: Iterable[str], ngrams: Ngrams, of: str) -> Finding:
        found = np.fromiter(map(ngrams.found_in, items), bool)
        shared = f"share {read_result(path)['ngram']} words with the {of} questions of {path}"
        return not found.any(), f"{folder}: {found.sum():,} of {len(found):,} {what} {shared}"

    def written(folder: Path, split: str) -> Iterator[str]:
        return (f"{each.question} {each.solution}" for each in load_problems(folder, split))

    held_out = held_out_ngrams(path)
    yield check(
        path, "val problems", written(path, "val"), held_out_ngrams(path, ("test",)), "test"
    )
    for other, split in itertools.product(problems, ("train", "sft")):
        yield check(other, f"{split} problems", written(other, split), held_out, "held-out")
    yield from (check(each, "traces", _decoded(each), held_out, "held-out") for each in traces)
    yield from (check(each, "documents", _decoded(each), held_out, "held-out") for each in texts)


def _decoded(path: Path) -> Iterator[str]:
    if kind_of(path) == "traces":
        decode = tokenizer_of(path).decode_all
        return (decode([prompt + response])[0] for prompt, response in prompts_and_responses(path))
    return itertools.chain(stored_documents(path, "train"), stored_documents(path, "val"))
