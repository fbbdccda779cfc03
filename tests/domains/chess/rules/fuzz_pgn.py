"""Feed damaged PGN to the parser: `NUMBA_BOUNDSCHECK=1 python fuzz_pgn.py ROUNDS`."""

import random
import sys

import numba
import numpy as np

from chesslm.domains.chess.rules import tags
from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.pgn import read_pgn
from chesslm.domains.chess.rules.pychess import board_after
from chesslm.domains.chess.rules.tokens import split_setup, to_uci

SEED_TEXT = """\ufeff[Event "a \\"b\\""]
[Site "https://lichess.org/game/abcdEFGH"][GameId "abcdEFGH"]
[UTCDate "2022.01.31"] [WhiteElo "1500"] [TimeControl "40/180+2"] [Variant "Standard"]
[FEN "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"]

1. e4 {[%clk 0:03:00]} d5 2. e5 $1 f5 (2... c5 (2... e6) 3. c3) 3. exf6 e.p. Nc6 ; note
% escape
4. fxg7 ♝e6 5. gxh8=♕ Qd7 6. Ng1-f3 0-0-0 7. f1e2 a6!? 8. O-O ½-½

1. f3 e5 2. g4 Qh4# *
""".encode()
PIECES = [*SEED_TEXT.split(), *(bytes([c]) for c in b'{}()[]";%$*.\\\n\r\0 -=+/p01\xc2\xef\xff')]


def damaged(rng):
    text = bytearray(SEED_TEXT)
    for _ in range(rng.choice([1, 2, 4, 30])):
        at = rng.randrange(len(text) + 1)
        filler = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES) * rng.choice([1, 1, 40])])
        text[at : at + rng.choice([0, 1, 2, 20])] = filler
    start, end = sorted(rng.randrange(len(text) + 1) for _ in range(2))
    soup = b"".join(rng.choices(PIECES, k=rng.randrange(8)))
    return bytes(rng.choice([text, text, text[start:], text[:end], soup, b"e4*" * start]))


def main(rounds):
    assert numba.config.BOUNDSCHECK
    rng, games = random.Random(0), set()
    for _ in range(rounds):
        text = damaged(rng)
        for final in (True, False):
            breaks = sorted(rng.choices(range(len(text) + 1), k=rng.choice([0, 0, 3])))
            tokens, records, used = read_pgn(as_array(text), final, breaks)
            assert used == len(text) or not final
            lengths = records[records[:, tags.FAULT] == 0, tags.LENGTH]
            assert lengths.sum() == len(tokens)
            games.update(game.tobytes() for game in np.split(tokens, lengths.cumsum())[:-1])
    for game in games:
        setup, moves = split_setup(game[1:])
        board = board_after(setup)
        for move in to_uci(setup + moves):
            board.push_uci(move)
    print(len(games))


if __name__ == "__main__":
    main(int(sys.argv[1]))
