"""For `verify`: that nothing which was trained on holds a validation or test problem."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from chesslm.data.batches import GameBatch, stored_batches
from chesslm.data.math.ngrams import Ngrams
from chesslm.data.math.problems import held_out_ngrams, load_problems
from chesslm.data.puzzle_set import Puzzle, stream_puzzles
from chesslm.data.vocabulary import Tokenizer, read_vocabulary, stored_documents
from chesslm.rules.keys import KeySet, final_key, joined
from chesslm.rules.position import Position
from chesslm.rules.tokens import BOS, CALL_ENV, END_THINK, EOS, SEPARATOR, THINK, WRONG, split_moves
from chesslm.runs import tables
from chesslm.runs.errors import UserError
from chesslm.runs.folder import kind_of, read_result
from chesslm.runs.threads import ordered_map
from chesslm.verify.scores import Finding

_BATCH_PUZZLES = 8192


def in_chess(
    path: Path, puzzles: list[Path], traces: list[Path], games: list[Path]
) -> Iterator[Finding]:
    val, test = _positions(path, "val"), _positions(path, "test")
    yield _check_puzzles(path, "val", KeySet(test), f"{len(test):,} test positions")
    held_out = KeySet(np.concatenate([val, test]))
    what = f"{len(held_out):,} val and test positions of {path}"
    yield from (_check_puzzles(other, "train", held_out, what) for other in puzzles)
    yield from (_check_traces(folder, held_out, what) for folder in traces)
    yield from (_check_games(corpus, held_out, what) for corpus in games)


def in_math(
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
    if not (vocabulary := read_vocabulary(path)):
        raise UserError(f"{path} holds chess, and cannot be checked against math problems.")
    if kind_of(path) == "traces":
        decode = Tokenizer(vocabulary).decode_all
        return (decode([prompt + response])[0] for prompt, response in _traces(path))
    return itertools.chain(stored_documents(path, "train"), stored_documents(path, "val"))


def _traces(path: Path) -> Iterator[tuple[list[int], list[int]]]:
    for batch in tables.parquet_batches(path / "traces.parquet", ["prompt", "response"]):
        yield from zip(batch["prompt"].to_pylist(), batch["response"].to_pylist(), strict=True)


def _positions(path: Path, split: str) -> np.ndarray:
    """Replayed from the histories, not taken from the keys that `exclude=` relied on."""
    return np.fromiter((final_key(p.history) for p in stream_puzzles(path, split)), np.int64)


def _check_puzzles(path: Path, split: str, positions: KeySet, what: str) -> Finding:
    puzzles, total = stream_puzzles(path, split), 0
    leaks: list[Puzzle] = []
    while batch := list(itertools.islice(puzzles, _BATCH_PUZZLES)):
        reached = positions.reached_by(*joined([p.history + b"".join(p.solution) for p in batch]))
        leaks += itertools.compress(batch, reached)
        total += len(batch)
    text = f"{path}: {len(leaks):,} of {total:,} {split} puzzles reach the {what}"
    return not leaks, text + (f", such as {leaks[0].id}" if leaks else "")


def _check_traces(path: Path, positions: KeySet, what: str) -> Finding:
    games = (_games_in(bytes(prompt), bytes(response)) for prompt, response in _traces(path))
    leaks = [any(positions.reached_by(*joined(each))) for each in games]
    return not any(leaks), f"{path}: {sum(leaks):,} of {len(leaks):,} traces reach the {what}"


def _games_in(prompt: bytes, response: bytes) -> list[bytes]:
    """Every line that a trace spells out, from move one: the candidates and the answer."""
    history = prompt.translate(None, bytes([BOS, THINK]))
    response = response.translate(None, bytes([CALL_ENV, EOS]))
    thought, _, answer = response.rpartition(bytes([END_THINK]))
    # A refutation continues its attempt, and an example by skill is a game of its own.
    own, _, example = thought.replace(bytes([SEPARATOR, WRONG]), b"").partition(bytes([BOS]))
    lines = [b"".join(split_moves(line)) for line in (*own.split(bytes([SEPARATOR])), answer)]
    position = Position.after(history)
    games = [history + b"".join(position.legal_prefix(line)) for line in lines]
    return games + ([b"".join(split_moves(example))] if example else [])


def _check_games(path: Path, positions: KeySet, what: str) -> Finding:
    def count(batch: GameBatch) -> tuple[int, int]:
        return int(positions.reached_by(batch.tokens, batch.ends).sum()), len(batch.info)

    batches = tqdm(stored_batches(path, ["train", "val"]), "Replaying", leave=False, disable=None)
    leaks, total = np.sum([(0, 0), *ordered_map(count, batches, None)], axis=0)
    text = f"{path}: {leaks:,} of {total:,} train and val games reach the {what}"
    return not leaks, text + (". It is contaminated: run `games` with exclude=." if leaks else "")
