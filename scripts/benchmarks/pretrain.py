"""Pretraining steps on full windows, against transformers' Qwen3."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import workloads
from chesslm.model.huggingface import to_transformers
from chesslm.model.sizes import utilisation_flops
from chesslm.train.learner import Learner


class Work(NamedTuple):
    size: str
    rows: int
    micro_rows: int
    peer_micro_rows: tuple[int, ...]  # the fastest of these counts
    matmul_size: int


WORK = {"cpu": Work("5m", 4, 1, (1, 4), 2048), "cuda": Work("50m", 128, 64, (64,), 8192)}
CONTEXT, GAME_TOKENS, ROUNDS = 1024, 256, 5
# chesslm turns cuDNN's attention off for the whole process, but it suits rows of one length.
PEER_ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def run(precision: str, device: str) -> dict[str, Any]:
    work = WORK[device]
    keys = {"device": device, "precision": precision, "optimizer": "adamw"}
    build = functools.partial(
        workloads.build_learner, "pretrain", work.size, micro_tokens=work.micro_rows * CONTEXT
    )
    learner, eager = build(compile=True, **keys), build(compile=False, **keys)
    rows = np.array(workloads.random_rows([CONTEXT + 1] * work.rows))
    # The same tokens as games of typical length, which by default attend only within themselves.
    games = rows[:, :-1].reshape(-1, GAME_TOKENS)[:, [*range(GAME_TOKENS), 0]]
    peers = {
        "transformers": Peer(learner, True),
        "transformers_without_compile": Peer(learner, False),
    }
    peer_steps = {
        f"{name}, {count} rows at once": functools.partial(peer.step, rows, count)
        for name, peer in peers.items()
        for count in work.peer_micro_rows
    }
    side = work.matmul_size
    matrix = torch.randn(side, side, device=device, dtype=learner.runtime.dtype)
    times = workloads.time_in_turn(
        {
            "chesslm": lambda: workloads.pretrain_step(learner, rows),
            "chesslm_attending_within_games": lambda: workloads.pretrain_step(learner, games),
            "chesslm_without_compile": lambda: workloads.pretrain_step(eager, rows),
            **peer_steps,
            "matmul": lambda: matrix @ matrix,
        },
        ROUNDS,
    )
    peak, tokens = 2 * side**3 / times.pop("matmul"), work.rows * CONTEXT
    peer_seconds = min(times[name] for name in peer_steps)
    flops = utilisation_flops(learner.model.shape, tokens, CONTEXT)
    return {
        "ratio": peer_seconds / times["chesslm"],
        "tokens_per_second": {name: round(tokens / seconds) for name, seconds in times.items()},
        "matmul_peak_gflops": round(peak / 1e9),
        "share_of_matmul_peak": flops / times["chesslm"] / peak,
    } | workloads.conditions(precision, "transformers")


class Peer:
    """The same model in transformers, with fused AdamW."""

    def __init__(self, learner: Learner, compiles: bool) -> None:
        self.runtime = learner.runtime
        self.model = to_transformers(learner.model).to(self.runtime.device).train()
        for layer in self.model.model.layers if compiles else []:
            layer.compile()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, (0.9, 0.95), fused=True)

    def step(self, rows: np.ndarray, micro_rows: int) -> None:
        for part in torch.tensor(rows, device=self.runtime.device).split(micro_rows):
            with self.runtime.autocast(), sdpa_kernel(PEER_ATTENTION, set_priority=True):
                logits = self.model(part[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(
                logits.float().flatten(0, 1), part[:, 1:].flatten()
            )
            (loss * micro_rows / len(rows)).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
