"""Synthetic puzzles: a few pieces are placed at random, until they make a forced mate."""

import functools
import itertools
import logging
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np
from tqdm import tqdm

from chesslm.domains.chess.puzzles.checking import Candidate
from chesslm.domains.chess.puzzles.selection import apportion
from chesslm.domains.chess.rules.board import in_check
from chesslm.domains.chess.rules.compiled import int64
from chesslm.domains.chess.rules.keys import image_keys
from chesslm.domains.chess.rules.mates import LONGEST_MATE, mates_by_checks, solve
from chesslm.domains.chess.rules.position import Position
from chesslm.domains.chess.rules.random_setups import random_setups
from chesslm.domains.chess.rules.setups import is_sound, read_setup
from chesslm.domains.chess.settings import PuzzlesSettings
from chesslm.utils.jit import compiled
from chesslm.utils.seeds import seed_of
from chesslm.utils.threads import ordered_map

_POSITIONS_PER_JOB = 4096
_BARREN_JOBS = 50  # so many in a row with nothing new mean that the positions have run out
log = logging.getLogger(__name__)


def generate_puzzles(settings: PuzzlesSettings) -> Iterator[Candidate]:
    for length, quota in enumerate(apportion(settings.generated, settings.mate_shares), 1):
        with closing(_distinct(length, settings)) as puzzles:
            wanted = itertools.islice(puzzles, quota)
            yield from tqdm(wanted, f"mateIn{length}", quota, leave=False, disable=None)


def _distinct(length: int, settings: PuzzlesSettings) -> Generator[Candidate, None, None]:
    """No two are images of each other."""
    search, seen, barren = functools.partial(_search, length, settings), set(), 0
    for found in ordered_map(search, itertools.count(), settings.workers):
        barren += 1
        for puzzle in found:
            if puzzle.game not in seen:
                seen.add(puzzle.game)
                barren = 0
                yield puzzle
        if barren == _BARREN_JOBS:
            log.warning("So few pieces gave only %d mates in %d.", len(seen), length)
            return


def _search(length: int, settings: PuzzlesSettings, job: int) -> list[Candidate]:
    rng = np.random.default_rng(seed_of(settings.seed, "generated", length, job))
    setups = random_setups(rng, _POSITIONS_PER_JOB, settings.min_pieces, settings.max_pieces)
    found = []
    for row in np.flatnonzero(_are_mates(setups, length)):
        position = Position(read_setup(setups[row], 0)[0])
        history, solution = position.setup(), solve(position.board, length).tobytes()
        keys = image_keys([history])[0].tolist()
        name, themes = f"generated-{keys[0] % 2**64:016x}", f"mate mateIn{length}"
        found.append(
            Candidate(name, "generated", None, themes, history, solution, keys[0], min(keys))
        )
    return found


@compiled
def _are_mates(setups: np.ndarray, length: int) -> np.ndarray:
    found = np.zeros(len(setups), np.bool_)
    for row in range(len(setups)):
        board = read_setup(setups[row], int64(0))[0]
        if is_sound(board) and not in_check(board):
            is_likely = length < LONGEST_MATE or mates_by_checks(board, length)
            found[row] = is_likely and len(solve(board, length)) > 0
    return found
