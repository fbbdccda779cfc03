"""A model with its optimizers: one gradient update, for any stage."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from torch import Tensor

from chesslm.model.runtime import Runtime, memory_advice
from chesslm.model.transformer import Transformer
from chesslm.runs.errors import UserError
from chesslm.train.optimizers import build_optimizers
from chesslm.train.settings import TrainSettings

M = TypeVar("M")


class Learner:
    def __init__(self, model: Transformer, runtime: Runtime, settings: TrainSettings) -> None:
        self.model, self.runtime, self.settings = model, runtime, settings
        self.micro_tokens = runtime.micro_tokens(model.shape)
        self.fabric = Fabric(
            accelerator=runtime.device.type,
            devices=1,
            precision="bf16-mixed" if runtime.precision == "bf16" else "32-true",
            plugins=LightningEnvironment(),
        )
        # The model's forward pass, on the device and in mixed precision; the weights stay fp32.
        self.logprobs = self.fabric.setup_module(model)
        self.optimizers = build_optimizers(
            model, settings.optimizer, settings.weight_decay, runtime.dtype
        )
        for parameter in model.parameters():  # a step with nothing to learn still has momentum
            parameter.grad = torch.zeros_like(parameter)

    def update(
        self, micro_batches: Sequence[M], loss_of: Callable[[M], Tensor], lr: float
    ) -> dict[str, float]:
        """One step down the sum of the losses, each already divided by the whole batch's count."""
        self.model.zero_grad(set_to_none=False)
        total = torch.zeros((), device=self.runtime.device)
        with memory_advice("micro_tokens", self.micro_tokens):
            for micro_batch in micro_batches:
                loss = loss_of(micro_batch)
                self.fabric.backward(loss)
                total += loss.detach()
        parameters = self.model.parameters()
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.grad_clip, foreach=True)
        metrics = {"loss": total.item(), "grad_norm": norm.item(), "lr": lr}
        if not all(map(math.isfinite, metrics.values())):
            raise UserError(f"Training diverged: {metrics}. Try a lower lr=, with a new out=.")
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            optimizer.step()
        return metrics

    def optimizer_state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_optimizer_state(self, states: list[dict[str, Any]]) -> None:
        """Take the moments only: the rate and the decay are this run's own."""
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
