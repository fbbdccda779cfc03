"""`chesslm eval`: pass@k and what went wrong, overall and by source, difficulty and skill."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean

from chesslm.eval.answer_counts import AnswerCounts
from chesslm.eval.coverage import add_coverage
from chesslm.eval.references import reference_likelihoods
from chesslm.eval.scores import Score, flatten, paired, summarise
from chesslm.eval.settings import EvalSettings
from chesslm.model.card import NO_RL, read_card
from chesslm.model.runtime import Runtime
from chesslm.store.contract import Result, read_result
from chesslm.store.writer import Folder
from chesslm.tasks import domains
from chesslm.tasks.domains import task_of
from chesslm.tasks.policy import Policy, RolloutGroup, Sampling, token_limit
from chesslm.tasks.protocol import Problem, Task
from chesslm.utils import files, ranks
from chesslm.utils.errors import UserError

_GROUPS_AT_ONCE = 512


def evaluate(settings: EvalSettings, folder: Folder) -> Result:
    runtime = Runtime(settings)
    if ranks.world_size() > 1:
        from chesslm.model import parallel  # Lightning is slow to import

        parallel.launch(runtime)
    steps, curve, lines = _steps(settings), [], []
    counts = _count_answers(settings)
    with folder.metrics() as record:
        for step in steps:
            policy = Policy.load(settings.init, runtime, step)
            problems = policy.load_problems(
                settings.puzzles, settings.split, settings.limit, settings.source
            )
            length = token_limit([policy.card], problems, settings.max_new_tokens)
            sampling = Sampling(settings.samples, settings.temperature, length)
            # Likelihoods cost over half as much as the rollouts, so only a run's ends get them.
            is_end = step in (steps[0], steps[-1])
            scores = _full_scores(policy, problems, sampling, settings.seed, counts, is_end)
            if settings.step == "all" and step == 0 and settings.coverage_k:
                add_coverage(scores, policy, problems, sampling, settings)
            where = (policy.card.rl or NO_RL).to_json()
            scored = {"weights_sha256": policy.card.weights_sha256, "max_new_tokens": length}
            curve.append(where | scored | summarise(scores))
            lines += [json.dumps({"step": where["step"], **line}) + "\n" for line in scores]
            record(where | flatten(curve[-1], settings.split))
    if ranks.is_main():
        files.write_text(folder.path / "scores.jsonl", "".join(lines))
    return curve[-1] | {
        "split": settings.split,
        "samples": settings.samples,
        "without_history": _count_unreadable(policy, settings),
        "precision": runtime.precision,
        "fast_paths": runtime.fast_paths(),
        "fixed_answers": counts.fixed,
        "uses_the_rules": [key for key in ["legal_move_accuracy"] if key in curve[-1]],
        **policy.caveats(settings.puzzles),
        **({"compared": _compared(settings, runtime, scores)} if settings.compare else {}),
        **({"curve": curve} if settings.step == "all" else {}),
    }


def score(
    policy: Policy, problems: Sequence[Problem], sampling: Sampling, seed: int
) -> list[Score]:
    """Only what sampling tells, which is all that training needs for its validation."""
    return [_score_of(policy.task, group) for group in _attempts(policy, problems, sampling, seed)]


def _compared(settings: EvalSettings, runtime: Runtime, scores: list[Score]) -> list[Result]:
    """Each other model's final weights, on those of the scored puzzles that it can read."""
    scored, found = {line["id"] for line in scores}, []
    for folder in settings.compare:
        other = Policy.load(folder, runtime)
        problems = [p for p in other.task.load(settings.puzzles, settings.split) if p.id in scored]
        if not problems:
            raise UserError(f"{folder} can read none of the puzzles that were scored.")
        length = token_limit([other.card], problems, settings.max_new_tokens)
        sampling = Sampling(settings.samples, settings.temperature, length)
        by_source = paired(scores, score(other, problems, sampling, settings.seed))
        found.append(
            {"model": str(folder), "by_source": by_source, **other.caveats(settings.puzzles)}
        )
    return found


def _full_scores(
    policy: Policy,
    problems: Sequence[Problem],
    sampling: Sampling,
    seed: int,
    counts: AnswerCounts,
    has_likelihoods: bool,
) -> list[Score]:
    task, scores = policy.task, []
    likelihoods = domains.get(policy.card.domain).likelihoods or reference_likelihoods
    attempts = _attempts(policy, problems, sampling, seed)
    while groups := list(islice(attempts, _GROUPS_AT_ONCE)):
        lines = [_score_of(task, group) for group in groups]
        for line, group in zip(lines, groups, strict=True):
            if counts.problems and (answers := task.answers(group.problem)):
                line["baselines"]["fixed_answer"] = counts.fixed_chance(answers)
                line["is_rare"] = counts.is_rare(answers)
        if has_likelihoods:
            own = likelihoods(policy, ranks.share(groups), sampling.max_new_tokens)
            for line, likelihood in zip(lines, ranks.gather_shares(own), strict=True):
                line.update(likelihood)
        scores += lines
    return scores


def _attempts(
    policy: Policy, problems: Sequence[Problem], sampling: Sampling, seed: int
) -> Iterator[RolloutGroup]:
    problems = sorted(problems, key=lambda problem: len(policy.task.prompt(problem)))
    return policy.attempt_all(problems, sampling, seed, "eval")


def _score_of(task: Task, group: RolloutGroup) -> Score:
    said = (task.statements(group.problem, task.read(each.token_T)) for each in group.rollouts)
    truths = [fmean(statements) for statements in said if statements]
    score: Score = {
        "id": group.problem.id,
        "cluster": task.cluster(group.problem),
        "labels": task.labels(group.problem),
        "stops": Counter(outcome.stop for outcome in group.outcomes),
        "baselines": task.baselines(group.problem),
        "first_response": task.decode(group.rollouts[0].tokens),
        "first_stop": group.outcomes[0].stop,
    }
    if truths:
        score["trace_truth"] = fmean(truths)
    return score


def _count_answers(settings: EvalSettings) -> AnswerCounts:
    card = read_card(settings.init)
    task, training = (
        task_of(card),
        domains.get(card.domain).load_problems(settings.puzzles, "train"),
    )
    return AnswerCounts(map(task.answers, filter(task.can_read, training)))


def _count_unreadable(policy: Policy, settings: EvalSettings) -> int:
    stored = domains.get(policy.card.domain).load_problems(settings.puzzles, settings.split)
    asked = (problem for problem in stored if settings.source in (None, problem.source))
    return sum(not policy.task.can_read(problem) for problem in asked)


def _steps(settings: EvalSettings) -> list[int | None]:
    if settings.step == "all":
        return [point["step"] for point in read_result(settings.init, "rl")["curve"]]
    return [settings.step]
