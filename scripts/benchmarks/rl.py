"""A whole GRPO step, with 8 rollouts for each prompt and without KL, against TRL."""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import datasets
import numpy as np
import tokenizers
import transformers
import trl

from benchmarks import workloads
from chesslm.model.huggingface import to_transformers
from chesslm.train.learner import Learner


class Work(NamedTuple):
    size: str
    prompts: int
    peer_micro_rows: int  # in a forward and backward pass: on a CPU, the fastest of 4, 16 and 64


WORK = {"cpu": Work("5m", 8, 16), "cuda": Work("50m", 128, 128)}
GROUP_SIZE, ROUNDS = 8, 2
NEW_TOKENS = {"short": 12, "long": 128}


class TakeTurns(transformers.TrainerCallback):
    """Times each of TRL's steps, and ours after it."""

    def __init__(self, our_step: Callable[[], Any]) -> None:
        self.our_step = our_step
        self.times: dict[str, list[float]] = {"trl": [], "chesslm": []}

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        workloads.seconds_of(lambda: None)  # waits for the GPU
        self.times["trl"].append(time.perf_counter() - self.started)
        self.times["chesslm"].append(workloads.seconds_of(self.our_step))


def run(precision: str, device: str) -> dict[str, Any]:
    work, keys = WORK[device], {"device": device, "precision": precision, "lr": 1e-5}
    learner = workloads.build_learner("rl", work.size, **keys)
    prompts = workloads.random_rows(np.linspace(100, 300, work.prompts, dtype=int))
    seconds = {name: compare(learner, work, prompts, count) for name, count in NEW_TOKENS.items()}
    ratios = {name: times["trl"] / times["chesslm"] for name, times in seconds.items()}
    return ratios | {"seconds": seconds} | workloads.conditions(precision, "transformers", "trl")


def compare(
    learner: Learner, work: Work, prompts: list[list[int]], new_tokens: int
) -> dict[str, float]:
    # A special token is matched inside words too, so no name may be the start of another.
    vocabulary = {f"<{token}>": token for token in range(learner.model.shape.vocab_size)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<2>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    texts = [" ".join(f"<{token}>" for token in prompt) for prompt in prompts]

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float | None]:
        assert {len(ids) for ids in completion_ids} == {new_tokens}
        return [workloads.reward_of(ids) for ids in completion_ids]

    turns = TakeTurns(functools.partial(workloads.rl_step, learner, prompts, new_tokens))
    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            folder,
            use_cpu=not learner.runtime.is_gpu,
            bf16=learner.runtime.precision == "bf16",
            gradient_checkpointing=False,
            beta=0.0,
            learning_rate=1e-5,
            num_generations=GROUP_SIZE,
            per_device_train_batch_size=work.peer_micro_rows,
            gradient_accumulation_steps=work.prompts * GROUP_SIZE // work.peer_micro_rows,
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
