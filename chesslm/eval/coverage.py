"""Coverage: pass@k at a large k, which is how much RL has to work with (arXiv 2510.15020).

It adds three fields to each problem's score. Their weighted mean is an unbiased estimate.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from chesslm.eval.scores import Score, pass_at_k
from chesslm.eval.settings import EvalSettings
from chesslm.tasks.choosing import subset
from chesslm.tasks.policy import Policy, Sampling
from chesslm.tasks.protocol import Problem


def add_coverage(
    scores: Sequence[Score],
    policy: Policy,
    problems: Sequence[Problem],
    sampling: Sampling,
    settings: EvalSettings,
) -> None:
    k, by_id = settings.coverage_k, {problem.id: problem for problem in problems}
    assert k is not None
    lines, unsettled = {line["id"]: line for line in scores}, defaultdict(list)
    for line in scores:
        known = _known_coverage(line, sampling, k)
        line["coverage_k"], line["coverage"] = k, known
        line["coverage_weight"] = float(known is not None)
        if known is None:
            unsettled[by_id[line["id"]].source].append(by_id[line["id"]])
    # Sampling all of those up to k is dear. Some stand for the rest of their source.
    rest = sampling._replace(samples=k - sampling.samples)
    for own in unsettled.values():
        chosen = subset(own, settings.coverage_limit)
        for group in policy.attempt_all(chosen, rest, settings.seed, "coverage"):
            line = lines[group.problem.id]
            line["coverage"] = float(any(each.stop == "solved" for each in group.outcomes))
            line["coverage_weight"] = len(own) / len(chosen)


def _known_coverage(line: Score, sampling: Sampling, k: int) -> float | None:
    """A problem's pass@k, unless it takes more rollouts to tell."""
    if line.get("logprob_case") == "exact" and sampling.temperature == 1:
        return 1 - (1 - min(1.0, math.exp(line["solution_logprob"]))) ** k
    solved = line["stops"].get("solved", 0)
    if sampling.samples >= k:
        return float(pass_at_k(sampling.samples, np.array([solved]), k)[0])
    if solved or sampling.temperature == 0:
        return float(solved > 0)
    return None
