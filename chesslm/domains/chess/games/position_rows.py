"""Pretraining rows for `prompt=position`: a position from a game, and the moves that followed.

Every move of a game is in one row. A training row is one of its position's images, at random.
"""

from pathlib import Path

import numpy as np

from chesslm.data.shards import ROWS, ShardWriter
from chesslm.domains.chess.games.game_batch import TRAIN, GameBatch, stored_batches
from chesslm.domains.chess.rules.board import play
from chesslm.domains.chess.rules.compiled import int64
from chesslm.domains.chess.rules.keys import mix
from chesslm.domains.chess.rules.notation import NO_MOVE, read_move
from chesslm.domains.chess.rules.setups import IMAGE_OF_TOKEN, image_of, read_setup, write_setup
from chesslm.domains.chess.rules.tokens import (
    BOS,
    END_SETUP,
    IMAGES_WITH_CASTLING,
    MAX_SETUP_TOKENS,
    PRETRAIN_VOCAB_SIZE,
)
from chesslm.utils.jit import compiled
from chesslm.utils.threads import ordered_map

ROW_PLIES = 10
_SPLITS = ("train", "val")


def write_rows(games: Path, shard_tokens: int, workers: int | None) -> dict[str, int]:
    """Returns the tokens of each split's rows."""
    (games / ROWS).mkdir(exist_ok=True)
    writer, totals = ShardWriter(games / ROWS, _SPLITS, PRETRAIN_VOCAB_SIZE), {}
    for split in _SPLITS:
        totals[split] = 0
        for tokens, lengths in ordered_map(_rows_of, stored_batches(games, [split]), workers):
            writer.append(split, tokens, lengths)
            totals[split] += len(tokens)
            if writer.tokens_in_shard >= shard_tokens:
                writer.next_shard()
    writer.finish(prompt_end=END_SETUP)
    return totals


def _rows_of(batch: GameBatch) -> tuple[np.ndarray, np.ndarray]:
    most_rows = int((batch.info["plies"] // ROW_PLIES + 2).sum())
    is_train = batch.info["split"][0] == TRAIN
    return _cut(batch.tokens, batch.ends, batch.info["key"].copy(), most_rows, is_train)


@compiled
def _cut(
    tokens: np.ndarray, ends: np.ndarray, keys: np.ndarray, most_rows: int, uses_images: bool
) -> tuple[np.ndarray, np.ndarray]:
    out = np.empty(len(tokens) + most_rows * (MAX_SETUP_TOKENS + 1), np.uint8)
    row_ends = np.zeros(most_rows + 1, np.int64)
    rows = written = int64(0)
    for number, end in enumerate(ends):
        game = tokens[(ends[number - 1] if number else 0) : end]
        board, at = read_setup(game, int64(1))
        # The first row is shorter, so that rows begin at any ply and with either side to move.
        random = mix(keys[number])
        plies = 1 + random % ROW_PLIES
        while at < len(game):
            random = mix(random)
            images = IMAGES_WITH_CASTLING if board.castling else len(IMAGE_OF_TOKEN)
            image = random % images if uses_images else 0
            out[written] = BOS
            written, first = write_setup(image_of(board, image), out, written + 1), at
            for _ in range(plies):
                move, at = read_move(board, game, at)
                board = board if move == NO_MOVE else play(board, move)
            at += at == len(game) - 1  # <eos> goes with the last move
            for token in game[first:at]:
                out[written] = IMAGE_OF_TOKEN[image, token]
                written += 1
            rows, plies = rows + 1, ROW_PLIES
            row_ends[rows] = written
    return out[:written], np.diff(row_ends[: rows + 1])
