"""The host's work in the paper's RL step, and in `eval`'s likelihoods. No card can hide it.

The sampler, the chess task and the packing are the real ones. A stand-in takes the model's place,
and its time is left out. Small tensor operations, which a GPU would take over, are counted.
"""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import chesslm
from benchmarks import workloads
from chesslm.domains.chess import judging
from chesslm.domains.chess.judging import legal_moves_at
from chesslm.domains.chess.puzzles.puzzle import Puzzle, load_puzzles
from chesslm.domains.chess.rules.tokens import CALL_ENV, END_THINK, EOS
from chesslm.domains.chess.solution_odds import solution_likelihoods
from chesslm.domains.chess.task import ChessTask, answer
from chesslm.model.batch import Batch
from chesslm.model.flash import FlashAttention
from chesslm.model.runtime import GPU_PACING
from chesslm.sampling import decoder, paged
from chesslm.sampling.wave import Wave
from chesslm.tasks.policy import Policy, RolloutGroup, Sampling
from chesslm.train.loop import older_objects_frozen
from chesslm.train.rl import grpo, objectives, step
from chesslm.train.rl.checked import CheckedFunctions
from chesslm.train.settings import RlSettings

PROMPTS, GROUP_SIZE, TRACE_TOKENS, LIMIT, ROUNDS = 256, 8, 700, 2560, 5
SOLVED_SHARE = 0.25  # about the paper's


class Clock:
    """Seconds, less those that the stand-ins take."""

    def __init__(self) -> None:
        self.left_out = 0.0

    def __call__(self) -> float:
        return time.perf_counter() - self.left_out

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        started = time.perf_counter()
        with _disable_current_modes():
            yield
        self.left_out += time.perf_counter() - started


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += not operator.is_view
        return operator(*args, **kwargs or {})


class Step:
    def __init__(self, puzzles: list[Puzzle]) -> None:
        self.puzzles, self.clock, self.replays = puzzles, Clock(), 0
        keys = {"micro_tokens": 65_536, "cache_tokens": 1 << 21, "kernels": False}
        self.learner = workloads.build_learner("rl", "100k", device="cpu", kl_coef=0.001, **keys)
        self.learner.runtime.pacing = GPU_PACING
        self.learner.model.grow_vocabulary(ChessTask.vocab_size)
        self.learner.model.fast_paths = frozenset({"decode_kernel"})
        self.policy = Policy.__new__(Policy)
        self.policy.model, self.policy.runtime = self.learner.model, self.learner.runtime
        self.policy.task = ChessTask()
        self.puzzle_of = {tuple(self.policy.task.prompt(each)): each for each in puzzles}

    def take(self) -> dict[str, float]:
        """As `RlRun.step` does."""
        clock, settings = self.clock, cast(RlSettings, self.learner.settings)
        functions, rng = CheckedFunctions(settings), np.random.default_rng(0)
        started = clock()
        groups = self.sample()
        sampled = clock()
        episodes = [group.episodes(self.policy.task) for group in groups]
        reward_PG = torch.tensor(
            [[functions.reward(x, rng, 0)[""] for x in row] for row in episodes]
        )
        advantage_PG = objectives.standardised(reward_PG)
        step._describe(groups, reward_PG, advantage_PG)
        with (
            mock.patch.object(grpo, "_score", lambda _, __, micro, ___: self.forward(micro.batch)),
            mock.patch.object(self.learner, "update", self.update),
        ):
            grpo.update(
                self.learner, self.learner.model, groups, advantage_PG, functions, settings, 0
            )
        return {"sampling": sampled - started, "update": clock() - sampled}

    def sample(self) -> list[RolloutGroup]:
        begin, real_prefill = Wave.begin, paged.prefill

        def begin_with_script(wave: Wave, texts: Any) -> None:
            begin(wave, texts)
            with self.clock.stopped():
                self.script_RT = self.script_for(wave)

        def prefill(model: Any, runtime: Any, prefixes: list, *_: Any) -> None:
            with (
                mock.patch.object(model, "states"),
                mock.patch.object(model, "attention", FlashAttention),
            ):
                real_prefill(model, runtime, prefixes, *_)

        with (
            mock.patch.object(Wave, "begin", begin_with_script),
            mock.patch.object(paged, "prefill", prefill),
            mock.patch.object(decoder.Decoder, "step", lambda *given: self.replay(*given)),
        ):
            seeds = [(i,) for i in range(PROMPTS)]
            return self.policy.attempt(self.puzzles, Sampling(GROUP_SIZE, 1.0, LIMIT), seeds)

    def script_for(self, wave: Wave) -> Tensor:
        """Traces of uneven length. Some end in the right answer, and the rest in a random move."""
        rng, script_RT = np.random.default_rng(0), np.zeros((len(wave.request_R), LIMIT + 2), int)
        for row, request in zip(script_RT, wave.request_R.tolist(), strict=True):
            puzzle = self.puzzle_of[tuple(wave.requests[request].prompt)]
            trace = rng.integers(3, 73, int(min(rng.gamma(4, TRACE_TOKENS / 4), LIMIT - 64)))
            moves = legal_moves_at(puzzle, 0)
            played = moves[rng.integers(len(moves))] + bytes([CALL_ENV, EOS])
            if rng.random() < SOLVED_SHARE:
                played = b"".join(bytes(part) for part, _ in answer(puzzle))
            text = [*trace, END_THINK, *played]
            row[: len(text)] = text
        judging._legal_moves.cache_clear()  # each step has new puzzles
        return torch.from_numpy(script_RT)

    def replay(self, kept: decoder.Decoder, seated: int, temperature: float) -> None:
        """In place of the CUDA graph."""
        with self.clock.stopped():
            rollout_B, self.replays = kept.seats[:seated, 0].long(), self.replays + 1
            logits_VV = 99 * torch.eye(ChessTask.vocab_size)
            kept.texts.step(rollout_B, lambda _, at: logits_VV[self.script_RT[rollout_B, at]], 0)

    def forward(self, batch: Batch) -> Tensor:
        FlashAttention(batch)
        return torch.zeros(batch.outputs)

    def update(self, micros: list, *_: Any) -> dict[str, float]:
        for micro in micros:
            micro.old_logprob_N = self.forward(micro.batch)
        return {}

    def likelihoods(self, groups: list[RolloutGroup]) -> float:
        """Seconds a puzzle."""

        def logits(tokens_N: Tensor, positions_N: Tensor, attend: Callable, outputs: int) -> Tensor:
            return torch.zeros(outputs, ChessTask.vocab_size)

        with mock.patch.object(self.policy.model, "logits", logits):
            started = time.perf_counter()
            solution_likelihoods(self.policy, groups, LIMIT)
        return (time.perf_counter() - started) / len(groups)


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        games, puzzles = Path(name, "games"), Path(name, "puzzles")
        chesslm.run("games", source="selfplay", games=3000, mine_share=0.9, out=games)
        chesslm.run("puzzles", mine=games, mined=400, mate_shares=[0.5, 0.5], out=puzzles)
        work = Step(load_puzzles(puzzles, "train")[:PROMPTS])
    with older_objects_frozen():
        times = [work.take() for _ in range(1 + ROUNDS)][1:]
    parts = {part: statistics.median(each[part] for each in times) for part in times[0]}
    work.replays = 0
    with Operations() as operations:
        groups = work.sample()
    assert np.mean([x.stop == "solved" for group in groups for x in group.outcomes]) > 0.2
    return {
        "rl_step_seconds": parts | {"all": sum(parts.values())},
        "eager_operations_a_token": 1 + operations.count / work.replays,  # with the graph's launch
        "likelihood_seconds_a_puzzle": work.likelihoods(groups[:64]),
    }
