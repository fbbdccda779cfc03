"""The rollouts that an RL run saved, each with its domain's account of it."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from chesslm.store.contract import ROLLOUTS
from chesslm.store.moved import find_input
from chesslm.store.progress import stored_card
from chesslm.tasks import domains
from chesslm.tasks.domain import Domain, Drawing, Explanation
from chesslm.tasks.protocol import Problem, Stop
from chesslm.utils import files


class SavedRollout(NamedTuple):
    stop: Stop
    reward: float
    advantage: float
    repeats: int  # how many of the group's rollouts were just like it
    explanation: Explanation


class SavedGroup(NamedTuple):
    step: int
    id: str
    drawing: Drawing
    rollouts: list[SavedRollout]  # the highest reward first


class SavedRollouts:
    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, stored_card(folder)
        has_any = self.card and (folder / ROLLOUTS).is_file()
        self.lines = files.read_jsonl(folder / ROLLOUTS) if has_any else []
        self.steps = sorted({line["step"] for line in self.lines})

    def groups(self, steps: Sequence[int]) -> list[SavedGroup]:
        lines = [line for line in self.lines if line["step"] in steps]
        if not lines or not self.card:
            return []
        domain = domains.get(self.card["domain"])
        problems = self._problems(domain, {line["id"] for line in lines})
        by_group = groupby(lines, key=lambda line: (line["step"], line["id"]))
        return [
            _group(domain, self.card["style"], problems.get(name), list(own))
            for (_, name), own in by_group
        ]

    def _problems(self, domain: Domain, ids: set[str]) -> dict[str, Problem]:
        """Nothing, if the run's puzzles are no longer to be found."""
        folder, found = find_input(self.folder, "puzzles"), {}
        for problem in domain.load_problems(folder, "train") if folder else ():
            if problem.id in ids:
                found[problem.id] = problem
            if len(found) == len(ids):
                break
        return found


def _group(
    domain: Domain, style: str, problem: Problem | None, lines: list[dict[str, Any]]
) -> SavedGroup:
    first = lines[0]
    problem = domain.problem_in(first["prompt"], problem)
    drawing = domain.draw(problem) if problem else Drawing(first["prompt"])
    alike = Counter((x["response"], x["stop"], x["reward"], x["advantage"]) for x in lines)
    rollouts = [
        SavedRollout(stop, reward, advantage, count, domain.explain(problem, text, stop, style))
        for (text, stop, reward, advantage), count in alike.most_common()
    ]
    rollouts.sort(key=lambda rollout: -rollout.reward)
    return SavedGroup(first["step"], first["id"], drawing, rollouts)
