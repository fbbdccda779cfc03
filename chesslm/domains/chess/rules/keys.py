"""64-bit keys for positions and games, and sets of them.

A position's key covers piece placement and side to move, as in the study. Folders store keys, and
splits follow from them: a change here is a change of format.
"""

from itertools import accumulate

import numpy as np

from chesslm.domains.chess.rules.board import Board, piece_planes, play
from chesslm.domains.chess.rules.compiled import as_array, int64
from chesslm.domains.chess.rules.notation import NO_MOVE, read_move, replay
from chesslm.domains.chess.rules.setups import IMAGE_OF_TOKEN, image_of, read_setup
from chesslm.domains.chess.rules.tokens import BOS
from chesslm.utils.jit import compiled, inlined


@inlined
def mix(value: int) -> int:
    """SplitMix64's scramble."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return int64(bits ^ bits >> np.uint64(31))


@inlined
def position_key(board: Board) -> int:
    first, second, third = piece_planes(board)
    return mix(mix(mix(board.ours) ^ first) ^ second) ^ mix(mix(third) ^ board.ply & 1)


@compiled
def line_keys(tokens: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of legal lines joined end to end: the key after each set-up and move, and its line."""
    keys, lines = np.empty(len(tokens), np.int64), np.empty(len(tokens), np.int32)
    count = start = 0
    for line, end in enumerate(ends):
        own = tokens[start:end]
        first = int64(end > start and own[0] == BOS)
        board, at = read_setup(own, first)
        while True:
            if at > first:
                keys[count], lines[count] = position_key(board), line
                count += 1
            move, at = read_move(board, own, at)
            if move == NO_MOVE:
                break
            board = play(board, move)
        start = end
    return keys[:count], lines[:count]


@compiled
def _image_keys(tokens: np.ndarray, ends: np.ndarray) -> np.ndarray:
    keys, start = np.empty((len(ends), len(IMAGE_OF_TOKEN)), np.int64), 0
    for line, end in enumerate(ends):
        board, at = read_setup(tokens[start:end], int64(0))
        board = replay(board, tokens[start + at : end])[0]
        for image in range(len(IMAGE_OF_TOKEN)):
            keys[line, image] = position_key(image_of(board, image))
        start = end
    return keys


def image_keys(lines: list[bytes]) -> np.ndarray:
    """For each line, the key of the position that it reaches, and those of its other images."""
    return _image_keys(*joined(lines))


def joined(lines: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Lines as the functions here take them: their tokens end to end, and where each ends."""
    return as_array(b"".join(lines)), np.array(list(accumulate(map(len, lines))), np.int64)


def final_key(moves: bytes) -> int:
    return int(line_keys(*joined([moves]))[0][-1])


@compiled
def sequence_keys(tokens: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """One key for each token sequence."""
    keys, start = np.empty(len(ends), np.int64), 0
    for index, end in enumerate(ends):
        key = end - start
        for block in range(start, end, 8):
            word = 0
            for at in range(block, min(block + 8, end)):
                word = word << 8 | tokens[at]
            key = mix(key ^ word)
        keys[index], start = key, end
    return keys


@compiled
def fractions(keys: np.ndarray, salt: int) -> np.ndarray:
    """Numbers spread evenly over [0, 1), unrelated from one salt to the next."""
    out = np.empty(len(keys))
    for index, key in enumerate(keys):
        out[index] = (mix(key ^ mix(salt)) & (1 << 53) - 1) / (1 << 53)
    return out


@compiled
def _probe(slots: np.ndarray, keys: np.ndarray, insert: bool) -> np.ndarray:
    found, mask = np.empty(len(keys), np.bool_), len(slots) - 1
    for index in range(len(keys)):
        key = keys[index] if keys[index] else 1  # 0 marks an empty slot
        slot = mix(key) & mask
        while slots[slot] != 0 and slots[slot] != key:
            slot = slot + 1 & mask
        found[index] = slots[slot] == key
        if insert:
            slots[slot] = key
    return found


class KeySet:
    """A set of 64-bit keys that works on whole arrays, in 16 to 32 bytes a key once it is large."""

    def __init__(self, keys: np.ndarray | None = None) -> None:
        self._slots, self._size = np.zeros(1 << 10, np.int64), 0
        if keys is not None:
            self.add(keys)

    def __len__(self) -> int:
        return self._size

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Returns which keys were there already, or came earlier in `keys`."""
        most = self._size + len(keys)
        # While it is small the table is kept sparse, so that most misses end at the first slot.
        needed = max(2 * most, min(8 * most, 1 << 20))
        if needed > len(self._slots):
            old = self._slots[self._slots != 0]
            self._slots = np.zeros(1 << (needed - 1).bit_length(), np.int64)
            _probe(self._slots, old, True)
        found = _probe(self._slots, np.require(keys, np.int64, ["C", "W", "A"]), True)
        self._size = most - int(found.sum())
        return found

    def contains(self, keys: np.ndarray) -> np.ndarray:
        return _probe(self._slots, np.require(keys, np.int64, ["C", "W", "A"]), False)

    def reached_by(self, tokens: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Which lines pass through one of these positions."""
        keys, lines = line_keys(tokens, ends)
        reached = np.zeros(len(ends), bool)
        reached[lines[self.contains(keys)]] = True
        return reached
