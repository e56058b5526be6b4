"""The optimiser and its schedule."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from lstmlab.errors import UserError
from lstmlab.networks.cnn import Muon


@dataclass(frozen=True)
class Optimization:
    """How a task's weights are updated.

    Args:
        algorithm: "adam" (with decoupled weight decay), "sgd" (with Nesterov momentum), "muon" (for a CNN), or any
            optimiser by class path. That one gets `learning_rate`, and a `weight_decay` above 0, unless its own
            arguments name them.
        momentum: Of "sgd" and "muon", or the first beta of "adam".
        schedule: "constant", "cosine", or any scheduler by class path.
        warmup: The share of "cosine" over which the rate first rises.
        interval: When a scheduler named by class path steps. By default each epoch; OneCycleLR and CyclicLR, each step.
    """

    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    algorithm: Literal["adam", "sgd", "muon"] | Callable[..., Optimizer] = "adam"
    momentum: float = 0.9
    schedule: Literal["constant", "cosine"] | Callable[..., LRScheduler] = "cosine"
    warmup: float = 0.05
    interval: Literal["step", "epoch"] | None = None

    def __post_init__(self) -> None:
        if not (self.learning_rate > 0 and self.weight_decay >= 0 and 0 <= self.momentum < 1 and 0 <= self.warmup < 1):
            raise ValueError("learning_rate must be above 0, weight_decay at least 0, momentum and warmup in [0, 1).")
        if callable(self.algorithm) and self.momentum != Optimization.momentum:
            raise ValueError("momentum is for adam and sgd. Give another optimiser its own, among its init_args.")

    def configure(self, parameters: Iterable[torch.nn.Parameter], trainer: Trainer) -> Any:
        """What `configure_optimizers` returns."""
        try:
            optimizer = self._optimizer(parameters, trainer)
            return {"optimizer": optimizer, "lr_scheduler": self._scheduler(optimizer, trainer)}
        except (TypeError, ValueError) as error:
            raise UserError(f"`optimization`: {error}") from error

    def _optimizer(self, parameters: Iterable[torch.nn.Parameter], trainer: Trainer) -> Optimizer:
        shared: dict[str, Any] = {"lr": self.learning_rate, "weight_decay": self.weight_decay}
        if callable(self.algorithm):
            given = getattr(self.algorithm, "keywords", {})
            return self.algorithm(parameters, **{k: v for k, v in shared.items() if v and k not in given})
        if self.algorithm == "muon":
            dtype = torch.bfloat16 if "bf16" in trainer.precision else torch.float32
            return Muon(parameters, momentum=self.momentum, dtype=dtype, **shared)
        shared["fused"] = None if "mixed" in trainer.precision else True  # Lightning cannot clip for it when mixed
        if self.algorithm == "adam":
            return torch.optim.AdamW(parameters, betas=(self.momentum, 0.999), **shared)
        return torch.optim.SGD(parameters, momentum=self.momentum, nesterov=self.momentum > 0, **shared)

    def _scheduler(self, optimizer: Optimizer, trainer: Trainer) -> dict[str, Any]:
        steps = trainer.estimated_stepping_batches
        if not callable(self.schedule):
            # The schedule is a plain function of the step, so a run resumed with more epochs stretches it.
            return {"scheduler": LambdaLR(optimizer, lambda step: self._factor(step, steps)), "interval": "step"}
        has_length = {"total_steps", "epochs"} & set(getattr(self.schedule, "keywords", {}))
        needs_length = "total_steps" in inspect.signature(self.schedule).parameters and not has_length
        scheduler = self.schedule(optimizer, **({"total_steps": steps} if needs_length else {}))
        interval = self.interval or ("step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch")
        monitor = {"monitor": "val/loss"} if isinstance(scheduler, ReduceLROnPlateau) else {}
        return {"scheduler": scheduler, "interval": interval} | monitor

    def _factor(self, step: int, steps: float) -> float:
        if self.schedule == "constant" or not 0 < steps < math.inf:
            return 1.0
        rising = self.warmup * steps
        if step + 1 < rising:
            return (step + 1) / rising
        return (1 + math.cos(math.pi * min(max(step - rising, 0) / (steps - rising), 1))) / 2
