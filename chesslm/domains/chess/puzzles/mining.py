"""Puzzles mined from the games that pretraining does not see."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from chesslm.domains.chess.games.game_batch import stored_batches
from chesslm.domains.chess.puzzles.checking import Candidate
from chesslm.domains.chess.puzzles.selection import apportion
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.keys import final_key, fractions
from chesslm.domains.chess.rules.mates import first_mate
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.tokens import MATE, is_black_after, piece_and_target, split_moves
from chesslm.domains.chess.settings import PuzzlesSettings
from chesslm.store.contract import read_result
from chesslm.utils.errors import UserError
from chesslm.utils.threads import ordered_map

_GAMES_PER_JOB = 16
_SOURCE_SALT = 1000  # unlike those that split and mix games

# Takes a game's moves. Returns a history and its solution, which is empty if it found none.
Finder = Callable[[bytes], tuple[bytes, bytes]]
log = logging.getLogger(__name__)


def mine_puzzles(path: Path, settings: PuzzlesSettings) -> Iterator[Candidate]:
    """At most one puzzle of each kind from a game, since its neighbours would be near copies."""
    if settings.mined and not read_result(path, "games")["mine"]:
        raise UserError(f"{path} has no games in its mine split. Raise its mine_share=.")
    max_history = settings.max_history_tokens or 1 << 30
    mates, tactics = apportion(settings.mined, [1 - settings.tactic_share, settings.tactic_share])
    seen: set[int] = set()
    if tactics:
        from chesslm.domains.chess.puzzles.tactics import tactic_finder

        with tactic_finder(settings.engine, max_history) as find:
            yield from _mine(path, find, "winsMaterial", tactics, seen, settings)
    for length, quota in enumerate(apportion(mates, settings.mate_shares), 1):
        find = functools.partial(_find_mate, length=length, max_history=max_history)
        yield from _mine(path, find, f"mate mateIn{length}", quota, seen, settings)


def _find_mate(moves: bytes, length: int, max_history: int) -> tuple[bytes, bytes]:
    end, solution = first_mate(as_array(moves), len(split_moves(moves)), length, max_history)
    return moves[:end], solution.tobytes()


def _jobs(path: Path) -> Iterator[list[tuple[int, bytes]]]:
    for batch in stored_batches(path, ["mine"]):
        names = [int(info["id"] or info["key"]) for info in batch.info]
        games = list(zip(names, batch.moves(), strict=True))
        for first in range(0, len(games), _GAMES_PER_JOB):
            yield games[first : first + _GAMES_PER_JOB]


def _mine(
    path: Path, find: Finder, themes: str, quota: int, seen: set[int], settings: PuzzlesSettings
) -> Iterator[Candidate]:
    balance = _AnswerBalance(settings.max_answer_share) if settings.max_answer_share else None

    def search(games: list[tuple[int, bytes]]) -> list[tuple[int, bytes, bytes]]:
        return [(game, *find(moves)) for game, moves in games]

    def fresh() -> Generator[Candidate, None, None]:
        for job in ordered_map(search, _jobs(path), settings.workers):
            for game, history, solution in job:
                if solution and (key := final_key(history)) not in seen:
                    source = _source_of(game, settings.balanced_share)
                    is_capped = source == "balanced" or not settings.balanced_share
                    if balance and is_capped and not balance.admit(history, solution):
                        continue
                    seen.add(key)
                    name = f"mined-{key % 2**64:016x}"
                    yield Candidate(name, source, None, themes, history, solution, key, game)

    kind, before = themes.split()[-1], len(seen)
    with closing(fresh()) as found:
        yield from tqdm(itertools.islice(found, quota), kind, quota, leave=False, disable=None)
    if len(seen) - before < quota:
        kind += " puzzles with balanced answers" if balance else " puzzles"
        log.info("The mine split holds %d %s, of %d wanted.", len(seen) - before, kind, quota)


def _source_of(game: int, balanced_share: float) -> str:
    draw = fractions(np.array([game], np.int64), _SOURCE_SALT)[0]
    return "balanced" if draw < balanced_share else "mined"


class _AnswerBalance:
    """Keeps each side's piece and target square within its share of the puzzles taken so far.

    A cap on the final count would not do: the games may run out long before `mined` is reached.
    """

    def __init__(self, max_share: float) -> None:
        self._max_share, self._puzzles = max_share, 0
        self._counts: Counter[tuple[int, str]] = Counter()

    def admit(self, history: bytes, solution: bytes) -> bool:
        # Any mate solves a puzzle, listed or not.
        mates = [move for move in Position.after(history).legal_moves() if move[-1] == MATE]
        side = is_black_after(history)
        answers = {(side, piece_and_target(move)) for move in (split_moves(solution)[0], *mates)}
        if any(self._counts[answer] > self._max_share * self._puzzles for answer in answers):
            return False
        self._counts.update(answers)
        self._puzzles += 1
        return True
