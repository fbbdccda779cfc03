"""Sample problems, as their domain draws them, with what one model wrote before and after RL."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from chesslm.report.study_folders import RunFolders
from chesslm.store.contract import is_done, read_result
from chesslm.store.progress import stored_card
from chesslm.tasks.domain import Drawing, Explanation
from chesslm.tasks.protocol import Stop

Line = dict[str, Any]  # of scores.jsonl
# By whether any attempt solved the puzzle before RL, and after it.
_OUTCOMES = {
    (False, True): ("Gained in RL", "No attempt solved it before RL, and at least one does now."),
    (True, True): ("Solved before and after", "At least one attempt solved it, both times."),
    (True, False): ("Lost in RL", "At least one attempt solved it before RL, and none does now."),
    (False, False): ("Missed before and after", "No attempt solved it, either time."),
}


class FirstAttempt(NamedTuple):
    stage: str
    stop: Stop
    explanation: Explanation
    solved: int  # how many of the stage's attempts did
    samples: int


class PuzzleCard(NamedTuple):
    id: str
    outcome: str
    meaning: str
    alike: int  # how many puzzles have this outcome
    total: int
    drawing: Drawing
    attempts: list[FirstAttempt]


def sample_puzzles(run: RunFolders) -> list[PuzzleCard]:
    """For each outcome, how common it is and one puzzle, which a fixed rule picks."""
    if not is_done(run.puzzles):
        return []
    result = read_result(run.scores)
    pairs = _before_and_after(run, result["curve"][0]["step"], result["curve"][-1]["step"])
    ids = defaultdict(list)
    for name, lines in pairs.items():
        ids[tuple(_solved(line) > 0 for line in lines)].append(name)
    # Only a puzzle's first attempt is stored, so take one whose first attempts show its outcome.
    chosen = {
        min(ids[outcome], key=lambda name: (sum(map(_is_untypical, pairs[name])), name)): outcome
        for outcome in _OUTCOMES
        if ids[outcome]
    }
    problems = run.domain.load_problems(run.puzzles, result["split"])
    puzzles = {problem.id: problem for problem in problems if problem.id in chosen}
    style = (stored_card(run.rl) or {}).get("style")

    def attempt(stage: str, line: Line) -> FirstAttempt:
        text, stop = line["first_response"], line["first_stop"]
        explanation = run.domain.explain(puzzles[line["id"]], text, stop, style)
        return FirstAttempt(stage, stop, explanation, _solved(line), sum(line["stops"].values()))

    return [
        PuzzleCard(
            name,
            *_OUTCOMES[outcome],
            alike=len(ids[outcome]),
            total=len(pairs),
            drawing=run.domain.draw(puzzles[name]),
            attempts=list(map(attempt, ("Before RL", "After RL"), pairs[name])),
        )
        for name, outcome in chosen.items()
    ]


def _before_and_after(run: RunFolders, first: int, last: int) -> dict[str, tuple[Line, Line]]:
    steps: dict[int, dict[str, Line]] = {first: {}, last: {}}
    with (run.scores / "scores.jsonl").open(encoding="utf-8") as file:
        for line in map(json.loads, file):
            if line["step"] in steps and run.primary in line["labels"]["source"]:
                steps[line["step"]][line["id"]] = line
    return {name: (steps[first][name], line) for name, line in steps[last].items()}


def _solved(line: Line) -> int:
    return line["stops"].get("solved", 0)


def _is_untypical(line: Line) -> bool:
    return _solved(line) > 0 and line["first_stop"] != "solved"
