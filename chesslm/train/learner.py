"""A model with its optimizers, on one device or many: one gradient update, for any stage."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from chesslm.model import parallel
from chesslm.model.batch import Batch, Group
from chesslm.model.recipe import Recipe
from chesslm.model.runtime import Runtime
from chesslm.model.transformer import Transformer
from chesslm.train.divergence import require_finite
from chesslm.train.optimizers import build_optimizers
from chesslm.train.settings import TrainSettings
from chesslm.utils import ranks

M = TypeVar("M")


class Learner:
    def __init__(
        self, model: Transformer, runtime: Runtime, settings: TrainSettings, recipe: Recipe
    ) -> None:
        self.model, self.runtime, self.settings, self.recipe = model, runtime, settings, recipe
        self.micro_tokens = runtime.micro_tokens(model.shape)
        self.fabric = parallel.launch(runtime, runtime.is_sharded)
        # The model's forward pass, on the device and in mixed precision; the weights stay fp32.
        self.logprobs = self.fabric.setup_module(model)
        splits = runtime.is_gpu and ranks.world_size() > 1  # GPUs have the links for it
        self.optimizers = build_optimizers(model, settings.optimizer, recipe, runtime.dtype, splits)

    def update(
        self, micro_batches: Sequence[M], loss_of: Callable[[M], Tensor], lr: float
    ) -> dict[str, float]:
        """One step down the sum of all ranks' losses, each divided by the whole batch's count."""
        self.model.zero_grad()
        total = torch.zeros((), device=self.runtime.device)
        # Ranks keep in step: one with less to do, or nothing, runs passes that add nothing.
        passes = max(1, *ranks.gather(len(micro_batches)))
        can_wait = ranks.world_size() > 1 and not self.runtime.is_sharded
        for i in range(passes):
            with self.fabric.no_backward_sync(self.logprobs, enabled=can_wait and i < passes - 1):
                loss = loss_of(micro_batches[i]) if i < len(micro_batches) else self._no_loss()
                self.fabric.backward(loss * ranks.world_size())  # ranks' gradients are averaged
            total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.grad_clip)
        metrics = {
            "loss": sum(ranks.gather(total.item())),
            "grad_norm": parallel.whole(norm).item(),
            "lr": lr,
        }
        require_finite(metrics)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr * group["lr_factor"]
            optimizer.step()
        return metrics

    def _no_loss(self) -> Tensor:
        return 0 * self.logprobs(Batch([Group((), [[0, 0, 0]])]).to(self.runtime.device)).sum()

    def weights(self) -> dict[str, Tensor]:
        """Whole, so that any number of devices can load them. Only the main rank gets them."""
        return parallel.whole_on_main(self.model.state_dict())

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        own = self.model.state_dict()
        self.model.load_state_dict({k: parallel.laid_out_like(weights[k], own[k]) for k in own})

    def trained_model(self) -> Transformer:
        """A model that each rank can run alone."""
        if not self.runtime.is_sharded:
            return self.model
        with torch.device("meta"):
            model = Transformer(self.model.shape)
        weights = {k: parallel.whole(v) for k, v in self.model.state_dict().items()}
        model.load_state_dict(weights, assign=True)
        return model

    def optimizer_state(self) -> list[dict[int, Any]]:
        """Whole, and on the main rank only, like the weights."""
        return [
            parallel.whole_on_main(optimizer.state_dict()["state"]) for optimizer in self.optimizers
        ]

    def load_optimizer_state(self, states: list[dict[int, Any]]) -> None:
        """Take the moments only: the learning rate and the weight decay are this run's own."""
        for optimizer, state in zip(self.optimizers, states, strict=True):
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            laid_out = {
                index: {k: _own_copy(v, parameters[index]) for k, v in moments.items()}
                for index, moments in state.items()
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": laid_out})


def _own_copy(moment: Tensor, parameter: Tensor) -> Tensor:
    """A stored tensor is a view of its file, which the run will delete."""
    return parallel.laid_out_like(moment.to(parameter.device, copy=True), parameter)
