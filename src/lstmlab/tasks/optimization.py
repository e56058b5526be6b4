"""The optimiser and its schedule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import Trainer


@dataclass(frozen=True)
class Optimization:
    """Adam (with decoupled weight decay) or SGD with Nesterov momentum, at a constant or a cosine rate."""

    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    algorithm: Literal["adam", "sgd"] = "adam"
    momentum: float = 0.9  # Adam's first beta
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup: float = 0.05  # the share of a cosine schedule over which the rate first rises

    def __post_init__(self) -> None:
        if not (self.learning_rate > 0 and self.weight_decay >= 0 and 0 <= self.momentum < 1 and 0 <= self.warmup < 1):
            raise ValueError("learning_rate must be above 0, weight_decay at least 0, momentum and warmup in [0, 1).")

    def configure(self, parameters: Iterable[torch.nn.Parameter], trainer: Trainer) -> Any:
        shared: dict[str, Any] = {
            "lr": self.learning_rate,
            "weight_decay": self.weight_decay,
            "fused": None if "mixed" in trainer.precision else True,  # Lightning cannot clip for it when mixed
        }
        optimizer: torch.optim.Optimizer
        if self.algorithm == "adam":
            optimizer = torch.optim.AdamW(parameters, betas=(self.momentum, 0.999), **shared)
        else:
            optimizer = torch.optim.SGD(parameters, momentum=self.momentum, nesterov=self.momentum > 0, **shared)
        # The schedule is a plain function of the step, so a run resumed with more epochs stretches it.
        steps = trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._factor(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _factor(self, step: int, steps: float) -> float:
        if self.schedule == "constant" or not 0 < steps < math.inf:
            return 1.0
        rising = self.warmup * steps
        if step + 1 < rising:
            return (step + 1) / rising
        return (1 + math.cos(math.pi * min(max(step - rising, 0) / (steps - rising), 1))) / 2
