"""Positions with a few pieces, placed at random."""

import numpy as np

from chesslm.domains.chess.rules.tokens import (
    BISHOP,
    BLACK,
    END_SETUP,
    FIRST_SQUARE,
    KING,
    KNIGHT,
    PAWN,
    QUEEN,
    ROOK,
    WHITE,
)
from chesslm.utils.jit import compiled

_KINDS = [QUEEN, ROOK, ROOK, BISHOP, BISHOP, KNIGHT, KNIGHT, PAWN, PAWN]
_ATTACKERS_SHARE = 0.6  # of the pieces besides the kings


def random_setups(rng: np.random.Generator, count: int, fewest: int, most: int) -> np.ndarray:
    """A row for each, padded. No two pieces share a square, but a king may be left in check."""
    setups = np.full((count, 2 * most + 3), END_SETUP, np.uint8)
    squares = FIRST_SQUARE + rng.random((count, 64)).argsort(axis=1)
    kinds, colours = rng.choice(_KINDS, (count, most)), rng.integers(2, size=count)
    pieces = rng.integers(fewest, most + 1, count)
    defenders = 1 + rng.binomial(pieces - 3, 1 - _ATTACKERS_SHARE)
    _place(setups, squares, kinds, colours, pieces, defenders)
    return setups


@compiled
def _place(
    setups: np.ndarray,
    squares: np.ndarray,
    kinds: np.ndarray,
    colours: np.ndarray,
    pieces: np.ndarray,
    defenders: np.ndarray,
) -> None:
    for row, setup in enumerate(setups):
        at = 0
        for piece in range(pieces[row]):
            is_king = piece == 0 or piece == defenders[row]
            if is_king:
                setup[at] = WHITE if (piece == 0) == colours[row] else BLACK
                at += 1
            setup[at], setup[at + 1] = KING if is_king else kinds[row, piece], squares[row, piece]
            at += 2
