"""Estimate a chess model's Elo, with a 95% interval, from games against limited Stockfish.

The scale is Stockfish's UCI_Elo, which begins near 1320 and is calibrated on slower games.
"""

import argparse
import json
import math
import sys

import chess
import chess.engine
import numpy as np
from tqdm import trange

from chesslm.eval.intervals import wilson

MAX_PLIES = 400  # then it is a draw


def is_over(board: chess.Board) -> bool:
    """Not python-chess's `claim_draw`, which would have the winning side claim one a move early."""
    is_drawn = board.is_repetition() or board.is_fifty_moves() or board.ply() >= MAX_PLIES
    return is_drawn or board.is_game_over()


def play(
    model: chess.engine.SimpleEngine, rival: chess.engine.SimpleEngine, number: int, seconds: float
) -> tuple[float, str]:
    """The model's score in one game, and what it last said. Colours alternate."""
    board, colour, said = chess.Board(), number % 2 == 0, ""
    while not is_over(board):
        engine = model if board.turn == colour else rival
        limit = chess.engine.Limit(time=seconds if engine is rival else None)
        played = engine.play(board, limit, game=number, info=chess.engine.INFO_BASIC)
        said = played.info.get("string", said) if engine is model else said
        assert played.move is not None
        board.push(played.move)
    return (float(board.turn != colour) if board.is_checkmate() else 0.5), said


def rating(score: float, rival: int) -> int | None:
    """None where there is no bound: after losing every game, say."""
    return round(rival + 400 * math.log10(score / (1 - score))) if 0 < score < 1 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder that holds a chess model")
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--elo", type=int, help="Stockfish's UCI_Elo; by default its lowest")
    parser.add_argument("--seconds", type=float, default=0.05, help="for each of Stockfish's moves")
    parser.add_argument("--engine", default="stockfish")
    arguments = parser.parse_args()
    if arguments.games < 1:
        parser.error("--games must be 1 or more")
    command = [sys.executable, "-m", "chesslm", "uci", f"init={arguments.model}"]
    try:
        with (
            chess.engine.SimpleEngine.popen_uci(arguments.engine) as rival,
            chess.engine.SimpleEngine.popen_uci(command, timeout=300) as model,
        ):
            rival.configure({"UCI_LimitStrength": True})
            elo = arguments.elo or rival.options["UCI_Elo"].min or 0
            rival.configure({"UCI_Elo": elo})
            numbers = trange(arguments.games, unit="game", leave=False, disable=None)
            games = [play(model, rival, number, arguments.seconds) for number in numbers]
    except (OSError, chess.engine.EngineError) as error:
        sys.exit(f"error: {error}")
    scores = np.array([score for score, _ in games])
    ends = wilson(scores, [str(number) for number in range(len(scores))])
    _, illegal, _, moves, *_ = games[-1][1].split()
    result = {
        "rival_elo": elo,
        "elo": rating(scores.mean(), elo),
        "elo_ci": [rating(end, elo) for end in ends],
        **{name: int((scores == x).sum()) for name, x in (("won", 1), ("drawn", 0.5), ("lost", 0))},
        "raw_illegal_rate": int(illegal) / int(moves),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
