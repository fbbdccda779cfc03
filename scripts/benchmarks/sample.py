"""16 rollouts for each of 8 prompts, against transformers' `generate`.

Prompts have 100 to 300 tokens. A rollout ends at the first of a few stop tokens, so that lengths
are mixed: about 27 tokens on average, and at most 64.
"""

from typing import Any

import numpy as np
import torch

from benchmarks import workloads
from chesslm.model.huggingface import to_transformers
from chesslm.sampling.sampler import Request, sample

SIZE, PROMPTS, SAMPLES, MAX_TOKENS, ROUNDS = "5m", 8, 16, 64, 2
STOPS = [0, 1, 2]


def run(precision: str) -> dict[str, Any]:
    learner = workloads.build_learner("rl", SIZE, device="cpu", precision=precision)
    prompts = workloads.random_rows(np.linspace(100, 300, PROMPTS, dtype=int))
    peer = to_transformers(learner.model).eval()
    tokens = {}

    def ours() -> None:
        requests = [Request(prompt, [()] * SAMPLES, (i,)) for i, prompt in enumerate(prompts)]
        groups = sample(learner.model, learner.runtime, requests, MAX_TOKENS, pause_tokens=STOPS)
        tokens["chesslm"] = sum(len(each.tokens) for group in groups for each in group)

    def theirs() -> None:
        """A call for each prompt: no padding, which on a CPU beats one call for them all."""
        torch.manual_seed(0)
        tokens["transformers"] = 0
        for prompt in prompts:
            with learner.runtime.autocast():
                written = peer.generate(
                    torch.tensor([prompt]),
                    do_sample=True,
                    top_k=0,
                    num_return_sequences=SAMPLES,
                    max_new_tokens=MAX_TOKENS,
                    eos_token_id=STOPS,
                    pad_token_id=STOPS[0],
                )[:, len(prompt) :]
            lengths = 1 + (~torch.isin(written, torch.tensor(STOPS))).sum(dim=1)
            tokens["transformers"] += int(lengths.clamp(max=MAX_TOKENS).sum())

    times = workloads.time_in_turn({"chesslm": ours, "transformers": theirs}, ROUNDS)
    rates = {name: tokens[name] / times[name] for name in times}
    return {
        "ratio": rates["chesslm"] / rates["transformers"],
        "tokens_per_second": rates,
        "tokens": tokens,
    } | workloads.conditions(precision, "transformers")
