"""How likely a model is to write each problem's reference solution, token for token."""

from collections.abc import Sequence

import torch

from chesslm.model.batch import Batch, Group, within_budget
from chesslm.model.runtime import memory_advice
from chesslm.tasks.policy import Policy, RolloutGroup
from chesslm.tasks.protocol import Likelihood


def reference_likelihoods(
    policy: Policy, groups: Sequence[RolloutGroup], max_new_tokens: int
) -> list[Likelihood]:
    model, runtime = policy.model, policy.runtime
    solutions = [policy.task.reference(group.problem) for group in groups]
    rows = [
        Group.answering(group.prompt, [solution])
        for group, solution in zip(groups, solutions, strict=True)
        if solution
    ]
    budget, totals = runtime.micro_tokens(model.shape), []
    with torch.no_grad(), runtime.autocast(), memory_advice("micro_tokens", budget):
        for some in within_budget(rows, (row.size for row in rows), budget):
            batch = Batch(some).to(runtime.device)
            parts = model(batch).double().cpu().split([length for (length,) in batch.row_lengths])
            totals += [float(part.sum()) for part in parts]
    in_order = iter(totals)
    return [
        {"solution_logprob": next(in_order), "logprob_case": "reference"} if solution else {}
        for solution in solutions
    ]
