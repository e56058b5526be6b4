"""Cells without gates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, tanh, where

from lstmlab.cells.contract import Cell, State, Values, Weights
from lstmlab.errors import UserError, unknown

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "linear": lambda a: a,
}


@dataclass(frozen=True)
class RNN(Cell):
    """Elman's network. Its gradient is multiplied by the recurrent matrix at every step, and vanishes or explodes."""

    activation: Literal["tanh", "sigmoid", "relu", "linear"] = "tanh"

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        return {"h": ACTIVATIONS[self.activation](w.h(x, s.h))}


@dataclass(frozen=True)
class CEC(Cell):
    """The constant error carousel. The gradient never fades, but nothing chooses what to store or to show."""

    states = ("c",)

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        return {"c": s.c + w.c(x)}


@dataclass(frozen=True)
class Clockwork(Cell):
    """An RNN whose modules tick at periods 1, 2, 4, ..., slow ones feeding fast ones (Koutnik et al. 2014).

    Each unit's place in its period is the state `t`, so the clock survives chunking and never overflows.
    """

    modules: int = 4

    states = ("h", "t")

    def __post_init__(self) -> None:
        if not 1 <= self.modules <= 24:  # float32 counts exactly to 2 ** 24
            raise UserError(f"A clockwork cell takes 1 to 24 modules, not {self.modules}.")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        h = where(s.t == 0, tanh(w.h(x, s.h)), s.h)
        t = where(s.t + 1 < w["period"], s.t + 1, 0)
        return {"h": h, "t": t}

    def constants(self, width: int) -> Values:
        return {"period": 2.0 ** (torch.arange(width) * min(self.modules, width) // width)}

    def wiring(self, name: str, shape: torch.Size, inputs: int) -> Tensor | None:
        if name != "W_h":
            return None
        period = self.constants(shape[1])["period"]
        return torch.cat([torch.ones(inputs, shape[1], dtype=torch.bool), period[:, None] >= period])
