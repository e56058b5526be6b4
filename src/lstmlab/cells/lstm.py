"""The modern LSTM and its descendants."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, exp, maximum, sigmoid, tanh, where
from torch.nn.functional import logsigmoid

from lstmlab.cells.contract import Gated, State, Values, Weights
from lstmlab.errors import UserError


class LSTM(Gated):
    """The LSTM with a forget gate, as in torch.nn.LSTM."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i = sigmoid(w.i(x, s.h))
        f = sigmoid(w.f(x, s.h))
        z = tanh(w.z(x, s.h))
        o = sigmoid(w.o(x, s.h))
        c = f * s.c + i * z
        return {"h": o * tanh(c), "c": c, "i": i, "f": f, "z": z, "o": o}


class Peephole(Gated):
    """The gates see the cell state, even while the output gate is shut (Gers & Schmidhuber 2000)."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i = sigmoid(w.i(x, s.h) + w["p_i"] * s.c)
        f = sigmoid(w.f(x, s.h) + w["p_f"] * s.c)
        z = tanh(w.z(x, s.h))
        c = f * s.c + i * z
        o = sigmoid(w.o(x, s.h) + w["p_o"] * c)
        return {"h": o * tanh(c), "c": c, "i": i, "f": f, "z": z, "o": o}


class Coupled(Gated):
    """One gate both forgets and writes, so the cell state stays within [-1, 1]."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        f = sigmoid(w.f(x, s.h))
        z = tanh(w.z(x, s.h))
        o = sigmoid(w.o(x, s.h))
        c = f * s.c + (1 - f) * z
        return {"h": o * tanh(c), "c": c, "f": f, "z": z, "o": o}


class DepthGated(Gated):
    """A gated linear path from the cell state below, a carousel through depth (Yao et al. 2015).

    The first layer has no cell below it, and takes a projection of the input with a matrix of its own.
    """

    states = ("h", "c")
    below: ClassVar[str] = "c"

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        first = s.below is None
        below = w.projection(x, bias=False) if first else s.below
        a_d = w.d(x) + w["p_d"] * s.c
        d = sigmoid(a_d if first else a_d + w["p_below"] * below)
        i = sigmoid(w.i(x, s.h) + w["p_i"] * s.c)
        f = sigmoid(w.f(x, s.h) + w["p_f"] * s.c)
        z = tanh(w.z(x, s.h))
        c = d * below + f * s.c + i * z
        o = sigmoid(w.o(x, s.h) + w["p_o"] * c)
        return {"h": o * tanh(c), "c": c, "i": i, "f": f, "z": z, "o": o, "d": d}


@dataclass(frozen=True)
class SLSTM(Gated):
    """xLSTM's scalar cell: an exponential input gate lets one step outweigh all that is stored (Beck et al. 2024).

    `n` normalises the cell state, and `m` is the logarithm of a scale that keeps both finite.

    Args:
        heads: Groups of units with no recurrent weights between them.
    """

    heads: int = 1

    states = ("h", "c", "n", "m")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        log_i = w.i(x, s.h)
        log_f = where(s.n == 0, -torch.inf, logsigmoid(w.f(x, s.h)) + s.m)  # at first there is nothing to keep
        m = maximum(log_f, log_i)
        i, f = exp(log_i - m), exp(log_f - m)
        z = tanh(w.z(x, s.h))
        o = sigmoid(w.o(x, s.h))
        c = f * s.c + i * z
        n = f * s.n + i
        return {"h": o * (c / n), "c": c, "n": n, "m": m, "i": i, "f": f, "z": z, "o": o}

    def wiring(self, name: str, shape: torch.Size, inputs: int) -> Tensor | None:
        width = shape[-1]
        if self.heads < 1 or width % self.heads:
            raise UserError(f"{width} units do not split into {self.heads} heads. Choose a divisor of hidden_size.")
        if self.heads == 1 or not name.startswith("W_"):
            return None
        head = torch.arange(width) * self.heads // width
        return torch.cat([torch.ones(inputs, width, dtype=torch.bool), head[:, None] == head])
