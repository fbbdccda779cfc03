"""Score a rule that needs no model: a random check that cannot be captured, or else any check."""

import argparse
from collections import defaultdict
from statistics import fmean
from typing import Any

import chess

import chesslm


def after(board: chess.Board, move: chess.Move) -> chess.Board:
    moved = board.copy(stack=False)
    moved.push(move)
    return moved


def safe_checks(board: chess.Board) -> list[chess.Move]:
    checks = list(filter(board.gives_check, board.legal_moves))
    safe = [
        move
        for move in checks
        if all(reply.to_square != move.to_square for reply in after(board, move).legal_moves)
    ]
    return safe or checks


def chance_of_solving(puzzle: dict[str, Any]) -> float:
    board, chance = chess.Board(puzzle["fen"]), 1.0
    for ply, move in enumerate(map(chess.Move.from_uci, puzzle["solution"].split())):
        if ply % 2 == 0:
            are_right = [x == move or after(board, x).is_checkmate() for x in safe_checks(board)]
            chance *= fmean(are_right or [False])
        board.push(move)
    return chance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("puzzles", help="a puzzles folder, whose test split is scored")
    chances = defaultdict(list)
    for puzzle in chesslm.load_puzzles(parser.parse_args().puzzles, "test"):
        record = puzzle.record
        chance = chance_of_solving(record)
        chances[record["source"]].append(chance)
        if 800 < (record["rating"] or 0) <= 1200:
            chances[f"{record['source']}, B1"].append(chance)
    for name, values in sorted(chances.items()):
        print(f"{name}: {fmean(values):.1%} of {len(values):,} puzzles")


if __name__ == "__main__":
    main()
