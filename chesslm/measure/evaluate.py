"""`chesslm eval`: pass@k and what went wrong, overall and by source, difficulty and skill."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from chesslm.measure.settings import EvalSettings
from chesslm.measure.summary import Score, flatten, summarise
from chesslm.model.runtime import Runtime
from chesslm.model.store import load_model
from chesslm.model.transformer import Transformer
from chesslm.runs import files, ranks
from chesslm.runs.errors import UserError
from chesslm.runs.folder import Folder, Result, read_result
from chesslm.runs.seeds import seed_of
from chesslm.runs.tracking import Tracker
from chesslm.tasks.episodes import (
    Sampling,
    attempt,
    in_chunks,
    subset,
    task_of,
    warn_if_contaminated,
)
from chesslm.tasks.protocol import Problem, Task


def evaluate(settings: EvalSettings, folder: Folder) -> Result:
    runtime = Runtime(settings)
    if ranks.world_size() > 1:
        from chesslm.model import parallel  # Lightning is slow to import

        parallel.launch(runtime)
    sampling = Sampling(settings.samples, settings.temperature, settings.max_new_tokens)
    steps = [settings.step]
    if settings.step == "all":
        steps = [point["step"] for point in read_result(settings.init, "rl")["curve"]]
    curve, lines = [], []
    folder.rewind_logs({})
    with Tracker("eval", settings) as tracker:
        for step in steps:
            assert step != "all"
            model, card = load_model(settings.init, runtime, step)
            task = task_of(card)
            problems = choose_problems(task, settings.puzzles, settings.split, settings.limit)
            scores = score(model, runtime, task, problems, sampling, settings.seed)
            where = card.get("rl", {"step": 0, "rl_flops": 0, "rollouts": 0})
            curve.append(where | {"weights_sha256": card["weights_sha256"]} | summarise(scores))
            lines += [json.dumps({"step": where["step"]} | line) + "\n" for line in scores]
            record = where | flatten(curve[-1], settings.split)
            folder.log(record)
            tracker.log(record)
    if ranks.is_main():
        files.write_text(folder.path / "scores.jsonl", "".join(lines))
    return curve[-1] | {
        "split": settings.split,
        "samples": settings.samples,
        "precision": runtime.precision,
        "synthetic": card["synthetic"] or read_result(settings.puzzles)["synthetic"],
        "may_be_contaminated": warn_if_contaminated(card, settings.puzzles),
        **({"curve": curve} if settings.step == "all" else {}),
    }


def choose_problems(task: Task, folder: Path, split: str, limit: int | None) -> list[Problem]:
    """A split's problems, at most `limit` from each source."""
    sources: dict[str, list[Problem]] = {}
    for problem in task.load(folder, split):
        sources.setdefault(task.labels(problem)["source"][0], []).append(problem)
    if not sources:
        raise UserError(f"{folder} has no {split} puzzles.")
    return [problem for problems in sources.values() for problem in subset(problems, limit)]


def score(
    model: Transformer,
    runtime: Runtime,
    task: Task,
    problems: Sequence[Problem],
    sampling: Sampling,
    seed: int,
) -> list[Score]:
    """Every model meets the same random numbers on a problem, which steadies comparisons."""
    problems = sorted(problems, key=lambda problem: len(task.prompt(problem)))
    scores = []
    for chunk in in_chunks(problems, "eval"):
        seeds = [seed_of(seed, "eval", problem.id) for problem in chunk]
        scores += [
            {
                "id": each.problem.id,
                "cluster": task.cluster(each.problem),
                "labels": task.labels(each.problem),
                "stops": Counter(outcome.stop for outcome in each.outcomes),
                "baselines": task.baselines(each.problem),
                "first_response": task.decode(each.rollouts[0].tokens),
                "first_stop": each.outcomes[0].stop,
            }
            for each in attempt(model, runtime, task, chunk, sampling, seeds)
        ]
    return scores
