"""What `chesslm.load_model` gives, in any domain. A domain may extend it."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from chesslm.model.activations import activations
from chesslm.model.batch import Batch, Group
from chesslm.model.card import read_card
from chesslm.model.runtime import Runtime
from chesslm.model.settings import RuntimeSettings
from chesslm.tasks import domains
from chesslm.tasks.policy import Policy, Sampling, token_limit
from chesslm.tasks.shown import ShownPuzzle, ShownRollout, SideBySide, TokenLogprob, TokenLogprobs
from chesslm.utils.seeds import seed_of


class LoadedModel:
    def __init__(self, folder: Path, runtime: Runtime, step: int | None = None) -> None:
        self._policy = Policy.load(folder, runtime, step)
        self._domain = domains.get(self._policy.card.domain)
        self._name = f"{folder}" if step is None else f"{folder} at step {step}"
        self._loaded: tuple[Path, str] | None = None
        self._limit = 0  # of a response to the loaded puzzles
        self.module: torch.nn.Module = self._policy.model
        self.card = self._policy.card.to_json() | {"vocabulary": None}

    def __repr__(self) -> str:
        card = self._policy.card
        return f"<{card.domain} model: {card.pretraining.params:,} parameters, from {self._name}>"

    def attempt(
        self,
        puzzle: ShownPuzzle,
        samples: int = 1,
        temperature: float = 1.0,
        max_new_tokens: int | None = None,
        seed: int = 0,
    ) -> SideBySide:
        """Whole episodes, with any opponent's replies: as `eval` samples them with these keys."""
        if not isinstance(puzzle, ShownPuzzle) or puzzle._domain is not self._domain:
            raise ValueError(f"Give one {self._domain.name} puzzle from chesslm.load_puzzles.")
        if not self._policy.task.can_read(puzzle._problem):
            raise ValueError(
                f"{puzzle.id} lacks its game, so it needs a model that reads positions."
            )
        if puzzle._origin != self._loaded:  # a task may show examples from the puzzle's own set
            split = self._policy.task.load(*puzzle._origin)
            self._loaded, self._limit = puzzle._origin, token_limit([self._policy.card], split)
        length = self._limit if max_new_tokens is None else max_new_tokens
        if samples < 1 or length < 1 or temperature < 0:
            raise ValueError("Need samples >= 1, max_new_tokens >= 1 and temperature >= 0.")
        policy, seeds = self._policy, [seed_of(seed, "eval", puzzle.id)]
        (group,) = policy.attempt([puzzle._problem], Sampling(samples, temperature, length), seeds)
        known: dict[str, Any] = {"_domain": self._domain, "_style": policy.card.style}
        return SideBySide(
            ShownRollout(**vars(episode), **known, _is_sampled=rollout.is_sampled.tolist())
            for episode, rollout in zip(group.episodes(policy.task), group.rollouts, strict=True)
        )

    def token_logprobs(self, text: str | Sequence[str] | ShownRollout) -> TokenLogprobs:
        """Each token's, in nats, given those before it: of a text, or of what a rollout wrote."""
        card, task = self._policy.card, self._policy.task
        if isinstance(text, ShownRollout):
            if (text._style, text._task.vocabulary) != (card.style, card.vocabulary):
                raise ValueError("That rollout is in another model's tokens or trace format.")
            scored = self._score(task.prompt(text._problem), text._tokens.tolist())
            return TokenLogprobs(compress(scored, text._is_sampled))
        if not isinstance(text, Sequence) or not all(isinstance(part, str) for part in text):
            raise ValueError("Give a text, or one rollout from attempt.")
        whole = text if isinstance(text, str) else " ".join(text)
        given, predicted = self._encode(whole)
        return TokenLogprobs(self._score(given, predicted) if predicted else [])

    def activations(self, text: str, /) -> torch.Tensor:
        """(layers + 1, tokens, width): the embedding of each token, and each block's output."""
        given, predicted = self._encode(text)
        reading = [*given, *predicted], range(len(given), len(given) + len(predicted))
        return activations(self._policy.model, self._policy.runtime, [reading])

    def _encode(self, text: str) -> tuple[Sequence[int], Sequence[int]]:
        """What the model is given, and the tokens that it has to predict."""
        first, *rest = self._domain.encode(text, self._policy.card.vocabulary)
        return [first], rest

    def _score(self, prompt: Sequence[int], response: Sequence[int]) -> list[TokenLogprob]:
        policy = self._policy
        batch = Batch([Group.answering(prompt, [response])]).to(policy.runtime.device)
        with torch.no_grad(), policy.runtime.autocast():
            logprobs = policy.model(batch).tolist()
        return [
            TokenLogprob(policy.task.decode([token]), logprob)
            for token, logprob in zip(response, logprobs, strict=True)
        ]


def open_model(folder: Path, step: int | None, device: str) -> LoadedModel:
    keys = {"device": device, "precision": "fp32", "compile": False}
    model_class = domains.get(read_card(folder, step).domain).loaded_model or LoadedModel
    return model_class(folder, Runtime(RuntimeSettings.model_validate(keys)), step)
