"""Synthetic games from a noisy one-move search, so that a study needs no download.

The player grabs material, avoids leaving the moved piece to be taken, walks towards the enemy king
and keeps its own on the edge. It takes every mate in one and defends against none, so games end
early. For prompt=position they are endgames, which a tiny model learns in minutes: a few pieces are
placed at random, and the game is kept if it soon ends in mate.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from chesslm.domains.chess.games.game_batch import INFO, UNSPLIT, GameBatch
from chesslm.domains.chess.rules.board import (
    Board,
    attackers,
    in_check,
    is_mate,
    legal_moves,
    piece_at,
    play,
)
from chesslm.domains.chess.rules.compiled import trailing_zeros
from chesslm.domains.chess.rules.keys import KeySet, mix, sequence_keys
from chesslm.domains.chess.rules.notation import write_move
from chesslm.domains.chess.rules.random_setups import random_setups
from chesslm.domains.chess.rules.setups import is_sound, read_setup, write_setup
from chesslm.domains.chess.rules.tokens import (
    BOS,
    EOS,
    KING,
    MAX_MOVE_TOKENS,
    MAX_SETUP_TOKENS,
    PAWN,
    QUEEN,
)
from chesslm.utils.jit import compiled, inlined
from chesslm.utils.seeds import seed_of
from chesslm.utils.threads import ordered_map

_BATCH_GAMES = 500
_MAX_PLIES = 120
_OPENING_PLIES = 10
_ENDGAME_PLIES, _FEWEST_PIECES, _MOST_PIECES = 16, 4, 6
# Scores are in hundredths of a pawn.
_VALUES = np.array([0, 0, 0, 0, 900, 500, 300, 300, 100])
_NOISE, _MATE = 100, 10_000
_TOWARDS_KING, _TOWARDS_CENTRE, _KING_TO_EDGE = 25, 10, 20


@inlined
def _distance(first: int, second: int) -> int:
    return max(abs((first >> 3) - (second >> 3)), abs((first & 7) - (second & 7)))


@inlined
def _off_centre(square: int) -> int:
    return (abs(2 * (square >> 3) - 7) + abs(2 * (square & 7) - 7)) // 2


@inlined
def _score(board: Board, move: int, is_opening: bool) -> int:
    origin, target = move & 63, move >> 6 & 63
    piece, after = piece_at(board, origin), play(board, move)
    score = _VALUES[piece_at(board, target)] + _VALUES[move >> 12]
    contest = attackers(after, target)
    if contest & after.ours:
        if not contest & after.theirs:
            score -= _VALUES[piece]
        elif contest & after.ours & ~after.kings:
            taker = piece_at(after, trailing_zeros(contest & after.ours & ~after.kings))
            score -= max(0, _VALUES[piece] - _VALUES[taker])
    if in_check(after) and is_mate(after):
        return _MATE
    if piece == KING:
        return score + _KING_TO_EDGE * (_off_centre(target) - _off_centre(origin))
    if is_opening and piece != QUEEN:
        return score + _TOWARDS_CENTRE * (
            _off_centre(origin) - _off_centre(target) + (piece == PAWN)
        )
    king = trailing_zeros(after.kings & after.ours)
    return score + _TOWARDS_KING * (_distance(origin, king) - _distance(target, king))


@compiled
def _play_games(
    setups: np.ndarray, seed: int, first: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One from each row of `setups`. A row without a set-up is the initial position."""
    count, is_endgame = len(setups), setups.shape[1] > 0
    most_plies = _ENDGAME_PLIES if is_endgame else _MAX_PLIES
    tokens = np.empty(count * (most_plies * MAX_MOVE_TOKENS + MAX_SETUP_TOKENS + 2), np.uint8)
    ends, plies, at = np.empty(count, np.int64), np.zeros(count, np.int64), np.int64(0)
    for game in range(count):
        board, random = read_setup(setups[game], np.int64(0))[0], mix(mix(seed) ^ first + game)
        tokens[at] = BOS
        at = write_setup(board, tokens, at + 1) if is_endgame else at + 1
        for _ in range(most_plies if is_sound(board) else 0):
            is_opening = not is_endgame and board.ply < _OPENING_PLIES
            best, best_score = -1, -_MATE
            for move in legal_moves(board):
                random = mix(random)
                score = _score(board, move, is_opening) + ((random & 0xFFFF) * _NOISE >> 16)
                if score > best_score:
                    best, best_score = move, score
            if best < 0:
                break
            board, at = write_move(board, best, tokens, at)
            plies[game] += 1
        tokens[at] = EOS
        at += 1
        ends[game] = at
    return tokens[:at], ends, plies


def selfplay_batches(
    games: int, seed: int, workers: int | None, start: int = 0, endgames: bool = False
) -> Iterator[GameBatch]:
    """Exactly `games` distinct games. Fewer are a prefix of more."""

    def play_batch(number: int) -> GameBatch:
        setups = np.empty((_BATCH_GAMES, 0), np.uint8)
        if endgames:
            rng = np.random.default_rng(seed_of(seed, "endgames", number))
            setups = random_setups(rng, _BATCH_GAMES, _FEWEST_PIECES, _MOST_PIECES)
        tokens, ends, plies = _play_games(setups, seed, number * _BATCH_GAMES)
        info = np.zeros(_BATCH_GAMES, INFO)
        info["length"], info["plies"] = np.diff(ends, prepend=0), plies
        info["key"], info["split"] = sequence_keys(tokens, ends), UNSPLIT
        batch = GameBatch(tokens, info, resume_at=number + 1)
        return batch.select(batch.ends_in_mate) if endgames else batch

    seen = KeySet()
    for number, batch in enumerate(ordered_map(play_batch, itertools.count(), workers)):
        wanted = games - len(seen)
        fresh = ~seen.add(batch.info["key"])
        if number >= start:  # the earlier ones are played again only to know their repeats
            yield batch.select(fresh & (np.cumsum(fresh) <= wanted))
        if len(seen) >= games:
            return
