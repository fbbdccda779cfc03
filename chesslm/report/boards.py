"""Sample puzzles as boards, or problems as text, with what one model wrote before and after RL."""

import json
from collections import defaultdict
from typing import Any

import chess
import chess.svg

from chesslm.data.math.problems import MathProblem, load_problems
from chesslm.data.puzzle_set import Puzzle, load_puzzles
from chesslm.report.training import RunFolders
from chesslm.rules.pychess import board_after
from chesslm.runs.folder import is_done, kind_of, read_result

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
    load, shown = _KINDS[kind_of(run.puzzles)]
    puzzles = {puzzle.id: puzzle for puzzle in load(run.puzzles, result["split"])}
    return [
        shown(puzzles[name])
        | {"id": name, "attempts": {"After SFT": before[name], "After RL": after[name]}}
        | {"outcome": title, "count": len(ids[outcome]), "total": len(after)}
        for outcome, title in _OUTCOMES.items()
        for name in ids[outcome][:1]
    ]


def _question(problem: MathProblem) -> dict[str, Any]:
    return {"text": f"{problem.question} Answer: {problem.answer}"}


def _board(puzzle: Puzzle) -> dict[str, Any]:
    board = board_after(puzzle.history)
    solution = [chess.Move.from_uci(move) for move in puzzle.solution_in_uci()]
    arrow = solution[0].from_square, solution[0].to_square
    drawing = chess.svg.board(
        board, orientation=board.turn, lastmove=board.peek(), arrows=[arrow], colors=_SQUARES
    )
    text = f"{chess.COLOR_NAMES[board.turn].title()} to play: {board.variation_san(solution)}"
    return {"svg": drawing.encode(), "fen": board.fen(), "text": text}


_KINDS: dict[Any, Any] = {"puzzles": (load_puzzles, _board), "problems": (load_problems, _question)}
