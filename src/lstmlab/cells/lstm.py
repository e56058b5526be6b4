"""The modern LSTM and its descendants."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, exp, maximum, sigmoid, tanh, where
from torch.nn.functional import layer_norm, logsigmoid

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
        _head_width(width, self.heads)
        if self.heads == 1 or not name.startswith("W_"):
            return None
        head = torch.arange(width) * self.heads // width
        return torch.cat([torch.ones(inputs, width, dtype=torch.bool), head[:, None] == head])


class LayerNormLSTM(Gated):
    """An LSTM that normalises each gate's input, and the cell state on its way out (after Ba et al. 2016)."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        def normalised(name: str, a: Tensor) -> Tensor:
            return layer_norm(a, a.shape[1:], w(f"g_{name}", init=1.0), w(f"b_{name}", init=0.0))

        i = sigmoid(normalised("i", w.i(x, s.h, bias=False)))
        f = sigmoid(normalised("f", w.f(x, s.h, bias=False)))
        z = tanh(normalised("z", w.z(x, s.h, bias=False)))
        o = sigmoid(normalised("o", w.o(x, s.h, bias=False)))
        c = f * s.c + i * z
        return {"h": o * tanh(normalised("c", c)), "c": c, "i": i, "f": f, "z": z, "o": o}


@dataclass(frozen=True)
class Zoneout(LSTM):
    """An LSTM whose units keep their previous value at random, and on average in evaluation (Krueger et al. 2017).

    Args:
        hidden: The probability that a unit of h keeps its value.
        cell: The same for c.
    """

    hidden: float = 0.05
    cell: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.hidden <= 1 and 0 <= self.cell <= 1):
            raise UserError(f"Zoneout takes probabilities between 0 and 1, not {self.hidden} and {self.cell}.")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        def zone_out(new: Tensor, old: Tensor, share: float) -> Tensor:
            return where(torch.rand_like(new) < share, old, new) if s.training else new.lerp(old, share)

        new = super().step(w, x, s)
        return new | {"h": zone_out(new["h"], s.h, self.hidden), "c": zone_out(new["c"], s.c, self.cell)}


@dataclass(frozen=True)
class Mogrifier(LSTM):
    """An LSTM whose input and previous output first gate each other in turn (Melis et al. 2020).

    Args:
        rounds: The number of turns. Odd ones gate the input, and even ones the output.
    """

    rounds: int = 5

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        h = s.h
        for turn in range(1, self.rounds + 1):
            if turn % 2:
                x = 2 * sigmoid(getattr(w, f"q{turn}")(h, bias=False, width=x.shape[1])) * x
            else:
                h = 2 * sigmoid(getattr(w, f"r{turn}")(x, bias=False)) * h
        return super().step(w, x, State(h=h, c=s.c))


@dataclass(frozen=True)
class MLSTM(Gated):
    """xLSTM's matrix cell: it stores values under keys, and reads them back with a query (Beck et al. 2024).

    `n` normalises the memory `C`, and `m` is the logarithm of a scale that keeps both finite.

    Args:
        heads: Groups of units, each with a matrix and a pair of gates of its own.
    """

    heads: int = 1

    states = ("h", "C", "n", "m")

    def state_shapes(self, inputs: int, width: int) -> dict[str, tuple[int, ...]]:
        size = _head_width(width, self.heads)
        return {"C": (self.heads, size, size), "n": (self.heads, size), "m": (self.heads,)}

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        q, k, v = (a.unflatten(1, (self.heads, -1)) for a in (w.q(x), w.k(x), w.v(x)))  # [batch, heads, size]
        k = k / k.shape[2] ** 0.5
        log_i, log_f = w.i(x, width=self.heads), logsigmoid(w.f(x, width=self.heads)) + s.m
        m = maximum(log_f, log_i)
        i, f = exp(log_i - m)[..., None], exp(log_f - m)[..., None]
        C = f[..., None] * s.C + (i * v)[..., None] * k[:, :, None]
        n = f * s.n + i * k
        read = (C @ q[..., None])[..., 0] / maximum((n * q).sum(2).abs(), exp(-m))[..., None]
        o = sigmoid(w.o(x))
        gates = {"i": i.expand_as(q).flatten(1), "f": f.expand_as(q).flatten(1), "o": o}
        return {"h": o * read.flatten(1), "C": C, "n": n, "m": m, **gates}


def _head_width(width: int, heads: int) -> int:
    if heads < 1 or width % heads:
        raise UserError(f"{width} units do not split into {heads} heads. Choose a divisor of hidden_size.")
    return width // heads
