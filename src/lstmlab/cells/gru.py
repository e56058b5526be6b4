"""Gated cells with a single state."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, sigmoid, tanh, where
from torch.nn.functional import logsigmoid

from lstmlab.cells.contract import Gated, State, Values, Weights


class GRU(Gated):
    """The gated recurrent unit as in torch.nn.GRU and cuDNN, which reset after the product."""

    memory: ClassVar = {"z": +1}

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        r = sigmoid(w.r(x, s.h))
        z = sigmoid(w.z(x, s.h))
        n = tanh(w.n(x) + r * w.hn(s.h))
        return {"h": z * s.h + (1 - z) * n, "r": r, "z": z, "n": n}


class GRUCho(Gated):
    """The gated recurrent unit as published, which resets before the product (Cho et al. 2014)."""

    memory: ClassVar = {"z": +1}

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        r = sigmoid(w.r(x, s.h))
        z = sigmoid(w.z(x, s.h))
        n = tanh(w.n(x, r * s.h))
        return {"h": z * s.h + (1 - z) * n, "r": r, "z": z, "n": n}


@dataclass(frozen=True)
class Minimal(Gated):
    """A cell whose gates see only the input, so that its state is linear in its past (Feng et al. 2024).

    Args:
        positive: Keep the candidate above zero, as the paper's log-space form does.
    """

    positive: bool = False

    def candidate(self, a: Tensor) -> Tensor:
        return where(a >= 0, a + 0.5, sigmoid(a)) if self.positive else a


class MinGRU(Minimal):
    """A GRU without the reset gate or any recurrent weight."""

    memory: ClassVar = {"z": -1}

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        z = sigmoid(w.z(x))
        n = self.candidate(w.n(x))
        return {"h": (1 - z) * s.h + z * n, "z": z, "n": n}


class MinLSTM(Minimal):
    """An LSTM without the output gate or any recurrent weight, its two gates scaled to sum to one."""

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        f = sigmoid(logsigmoid(w.f(x)) - logsigmoid(w.i(x)))  # f / (f + i), finite when both gates are shut
        i = 1 - f
        n = self.candidate(w.n(x))
        return {"h": f * s.h + i * n, "f": f, "i": i, "n": n}
