"""A whole GRPO step of the 5M model, 8 prompts × 8 rollouts without KL, against TRL."""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import datasets
import numpy as np
import tokenizers
import transformers
import trl

from benchmarks import workloads
from chesslm.model.huggingface import to_transformers
from chesslm.train.learner import Learner

SIZE, PROMPTS, GROUP_SIZE, ROUNDS = "5m", 8, 8, 2
NEW_TOKENS = {"short": 12, "long": 128}
# TRL's rows in a forward and backward pass: the fastest on a CPU, of 4, 16 and 64.
PEER_MICRO_ROWS = 16


class TakeTurns(transformers.TrainerCallback):
    """Times each of TRL's steps, and ours after it."""

    def __init__(self, our_steps: dict[str, Callable[[], Any]]) -> None:
        self.our_steps = our_steps
        self.times: dict[str, list[float]] = {name: [] for name in ("trl", *our_steps)}

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times["trl"].append(time.perf_counter() - self.started)
        for name, step in self.our_steps.items():
            self.times[name].append(workloads.seconds_of(step))


def run(precision: str) -> dict[str, Any]:
    keys = {"device": "cpu", "precision": precision, "lr": 1e-5}
    learners = {
        "chesslm": workloads.build_learner("rl", SIZE, compile=True, **keys),
        "chesslm_without_compile": workloads.build_learner("rl", SIZE, **keys),
    }
    prompts = workloads.random_rows(np.linspace(100, 300, PROMPTS, dtype=int))
    seconds = {name: compare(learners, prompts, count) for name, count in NEW_TOKENS.items()}
    ratios = {name: times["trl"] / times["chesslm"] for name, times in seconds.items()}
    return ratios | {"seconds": seconds} | workloads.conditions(precision, "transformers", "trl")


def compare(
    learners: dict[str, Learner], prompts: list[list[int]], new_tokens: int
) -> dict[str, float]:
    learner = learners["chesslm"]
    # A special token is matched inside words too, so no name may be the start of another.
    vocabulary = {f"<{token}>": token for token in range(learner.model.shape.vocab_size)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<2>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    texts = [" ".join(f"<{token}>" for token in prompt) for prompt in prompts]

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float | None]:
        assert {len(ids) for ids in completion_ids} == {new_tokens}
        return [workloads.reward_of(ids) for ids in completion_ids]

    step = functools.partial(workloads.rl_step, prompts=prompts, new_tokens=new_tokens)
    turns = TakeTurns({name: functools.partial(step, each) for name, each in learners.items()})
    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            folder,
            use_cpu=True,
            bf16=learner.runtime.precision == "bf16",
            gradient_checkpointing=False,
            beta=0.0,
            learning_rate=1e-5,
            num_generations=GROUP_SIZE,
            per_device_train_batch_size=PEER_MICRO_ROWS,
            gradient_accumulation_steps=PROMPTS * GROUP_SIZE // PEER_MICRO_ROWS,
            max_completion_length=new_tokens,
            generation_kwargs={"min_new_tokens": new_tokens},
            max_steps=1 + ROUNDS,
            report_to="none",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            to_transformers(learner.model),
            reward,
            config,
            datasets.Dataset.from_dict({"prompt": texts * (1 + ROUNDS)}),
            processing_class=transformers.PreTrainedTokenizerFast(
                tokenizer_object=words, pad_token="<0>", eos_token="<1>"
            ),
            callbacks=[turns],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return {name: statistics.median(times[1:]) for name, times in turns.times.items()}
