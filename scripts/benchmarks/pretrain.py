"""Pretraining steps of the 5M model on full windows, against transformers' Qwen3."""

import functools
from typing import Any

import numpy as np
import torch

from benchmarks import workloads
from chesslm.model.huggingface import to_transformers
from chesslm.model.sizes import utilisation_flops

SIZE, CONTEXT, ROWS, ROUNDS = "5m", 1024, 4, 5
GAME_TOKENS, MATMUL_SIZE = 256, 2048


def run(precision: str) -> dict[str, Any]:
    keys = {"device": "cpu", "precision": precision, "optimizer": "adamw", "micro_tokens": CONTEXT}
    learner = workloads.build_learner("pretrain", SIZE, compile=True, **keys)
    eager = workloads.build_learner("pretrain", SIZE, **keys)
    rows = np.array(workloads.random_rows([CONTEXT + 1] * ROWS))
    # The same tokens as games of typical length, which by default attend only within themselves.
    games = rows[:, :-1].reshape(-1, GAME_TOKENS)[:, [*range(GAME_TOKENS), 0]]
    peer = to_transformers(learner.model).train()
    optimizer = torch.optim.AdamW(peer.parameters(), 1e-4, (0.9, 0.95), fused=True)

    def peer_step(rows_at_once: int) -> None:
        for part in torch.tensor(rows).split(rows_at_once):
            with learner.runtime.autocast():
                logits = peer(part[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.float().mT, part[:, 1:])
            (loss * rows_at_once / ROWS).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    matrix = torch.randn(MATMUL_SIZE, MATMUL_SIZE).to(learner.runtime.dtype)
    times = workloads.time_in_turn(
        {
            "chesslm": lambda: workloads.pretrain_step(learner, rows),
            "games": lambda: workloads.pretrain_step(learner, games),
            "eager": lambda: workloads.pretrain_step(eager, rows),
            **{f"peer {n}": functools.partial(peer_step, n) for n in (1, ROWS)},
            "matmul": lambda: matrix @ matrix,
        },
        ROUNDS,
    )
    peer_seconds = min(times["peer 1"], times[f"peer {ROWS}"])  # at its better micro-batch size
    peak = 2 * MATMUL_SIZE**3 / times["matmul"]
    flops = utilisation_flops(learner.model.shape, ROWS * CONTEXT, CONTEXT)
    return {
        "ratio": peer_seconds / times["chesslm"],
        "ratio_without_compile": peer_seconds / times["eager"],
        "ratio_attending_within_games": peer_seconds / times["games"],
        "chesslm_tokens_per_second": ROWS * CONTEXT / times["chesslm"],
        "transformers_tokens_per_second": ROWS * CONTEXT / peer_seconds,
        "matmul_peak_gflops": peak / 1e9,
        "share_of_matmul_peak": flops / times["chesslm"] / peak,
    } | workloads.conditions(precision, "transformers")
