"""Puzzles small enough to work out on paper."""

from chesslm.domains.chess.puzzles.puzzle import Puzzle
from chesslm.domains.chess.rules import tokens
from chesslm.domains.chess.rules.position import from_uci
from chesslm.tasks import domains


def make_puzzle(history, solution, rating=None, source="lichess", themes=()):
    moves = tokens.split_moves(from_uci(f"{history} {solution}".split()))
    cut = len(history.split())
    return Puzzle("p", "val", source, rating, themes, b"".join(moves[:cut]), tuple(moves[cut:]))


LEGAL = make_puzzle("e2e4 e7e5 g1f3 d7d6 f1c4 c8g4 b1c3 g7g6 f3e5 g4d1", "c4f7 e8e7 c3d5")


def chess_task(style):
    return domains.get("chess").styles[style].task()
