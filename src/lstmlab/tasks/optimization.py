"""The optimiser and its schedule."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import Trainer
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from lstmlab.errors import UserError
from lstmlab.imports import declared_parameters

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 3  # Muon's polynomial; it need not converge
_KERNEL_RATE = 7  # times the learning rate: an orthogonal matrix has far smaller entries than Adam's update
_SECOND_BETA, _EPSILON = 0.999, 1e-8  # Adam's
_MATRIX_RATE = 0.3  # times the root of its longer side, which gives a matrix an update of about the size of Adam's


@dataclass(frozen=True)
class Optimization:
    """How a task's weights are updated.

    Args:
        algorithm: "adam" (with decoupled weight decay), "sgd" (with Nesterov momentum), "muon", or any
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
        needs_length = "total_steps" in declared_parameters(self.schedule) and not has_length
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


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024) for a network's kernels or matrices, and AdamW for the rest, as one optimiser.

    A layer's update is its momentum, as a matrix with a row for each kernel, made nearly orthogonal, so that rare
    directions learn as fast as common ones. In a CNN, the first and the last layer are left to AdamW.

    Args:
        dtype: That of the orthogonalisation.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float = 0.0,
        momentum: float = 0.9,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})
        self.dtype = dtype
        self.has_kernels = any(weight.dim() == 4 for group in self.param_groups for weight in group["params"])

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"], group["momentum"])
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float, beta: float) -> None:
        if not (state := self.state[weight]):
            state |= {"steps": 0, "mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
        state["steps"] += 1
        mean = state["mean"].lerp_(gradient, 1 - beta)
        if weight.dim() == 4 and weight.shape[1] > 3:
            nesterov = gradient.lerp(mean, beta).flatten(1).to(self.dtype)
            update, rate = _orthogonalised(nesterov).view_as(weight), _KERNEL_RATE * rate
        elif weight.dim() == 2 and not self.has_kernels:
            nesterov, tall = gradient.lerp(mean, beta).to(self.dtype), weight.shape[0] > weight.shape[1]
            update = _orthogonalised(nesterov.T).T if tall else _orthogonalised(nesterov)
            rate *= _MATRIX_RATE * max(weight.shape) ** 0.5
        else:
            square = state["square"].lerp_(gradient.square(), 1 - _SECOND_BETA) / (1 - _SECOND_BETA ** state["steps"])
            update = mean / (1 - beta ** state["steps"]) / (square.sqrt() + _EPSILON)
        weight.mul_(1 - rate * decay).sub_(update, alpha=rate)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values that are pushed towards 1."""
    (a, b, c), x = _NEWTON_SCHULZ, matrix / (matrix.norm() + _EPSILON)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
