"""Sample puzzles as boards, with what one model wrote before and after RL."""

import json
from collections import defaultdict
from typing import Any

import chess
import chess.svg

from chesslm.data.puzzle_set import Puzzle, load_puzzles
from chesslm.report.training import RunFolders
from chesslm.rules.tokens import to_text
from chesslm.runs.folder import is_done, read_result

# By whether the first attempt solved the puzzle before RL, and after it.
_OUTCOMES = {
    (False, True): "Gained in RL",
    (True, True): "Solved before and after",
    (True, False): "Lost in RL",
    (False, False): "Missed before and after",
}
_SQUARES = {
    "square light": "#eef1f4",
    "square dark": "#a9b8c6",
    "margin": "#ffffff",
    "coord": "#6b7580",
}


def sample_puzzles(run: RunFolders) -> list[dict[str, Any]]:
    """For each outcome, how common it is and its first puzzle by id: none is hand-picked."""
    if not is_done(run.puzzles):
        return []
    result = read_result(run.scores)
    steps: dict[int, dict[str, Any]] = {result["curve"][end]["step"]: {} for end in (0, -1)}
    with (run.scores / "scores.jsonl").open(encoding="utf-8") as file:
        for line in map(json.loads, file):
            if line["step"] in steps and run.primary in line["labels"]["source"]:
                steps[line["step"]][line["id"]] = line
    before, after = steps.values()
    ids = defaultdict(list)
    for name in sorted(after):
        ids[before[name]["first_stop"] == "solved", after[name]["first_stop"] == "solved"].append(
            name
        )
    puzzles = {puzzle.id: puzzle for puzzle in load_puzzles(run.puzzles, result["split"])}
    return [
        _card(puzzles[ids[outcome][0]], before, after)
        | {"outcome": title, "count": len(ids[outcome]), "total": len(after)}
        for outcome, title in _OUTCOMES.items()
        if ids[outcome]
    ]


def _card(puzzle: Puzzle, before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    board = chess.Board()
    _play(board, puzzle.history)
    solution = _play(board.copy(), b"".join(puzzle.solution))
    arrow = solution[0].from_square, solution[0].to_square
    drawing = chess.svg.board(
        board, orientation=board.turn, lastmove=board.peek(), arrows=[arrow], colors=_SQUARES
    )
    return {
        "id": puzzle.id,
        "svg": drawing.encode(),
        "fen": board.fen(),
        "side": chess.COLOR_NAMES[board.turn].title(),
        "solution": board.variation_san(solution),
        "attempts": {"After SFT": before[puzzle.id], "After RL": after[puzzle.id]},
    }


def _play(board: chess.Board, tokens: bytes) -> list[chess.Move]:
    """Without its P, a move in tokens is long algebraic notation."""
    return [board.push_san(move.removeprefix("P")) for move in to_text(tokens).split()]
