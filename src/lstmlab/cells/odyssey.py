"""The variants of "LSTM: A Search Space Odyssey" (Greff et al. 2017). Each changes one thing in `Peephole`."""

from typing import ClassVar

from torch import Tensor, sigmoid, tanh

from lstmlab.cells.contract import Gated, State, Values, Weights


def gate(w: Weights, name: str, c: Tensor, *operands: Tensor) -> Tensor:
    """A gate with a peephole on `c`."""
    return sigmoid(getattr(w, name)(*operands) + w[f"p_{name}"] * c)


class NIG(Gated):
    """No input gate."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        f = gate(w, "f", s.c, x, s.h)
        z = tanh(w.z(x, s.h))
        c = f * s.c + z
        o = gate(w, "o", c, x, s.h)
        return {"h": o * tanh(c), "c": c, "f": f, "z": z, "o": o}


class NFG(Gated):
    """No forget gate."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i = gate(w, "i", s.c, x, s.h)
        z = tanh(w.z(x, s.h))
        c = s.c + i * z
        o = gate(w, "o", c, x, s.h)
        return {"h": o * tanh(c), "c": c, "i": i, "z": z, "o": o}


class NOG(Gated):
    """No output gate."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i, f = (gate(w, name, s.c, x, s.h) for name in "if")
        z = tanh(w.z(x, s.h))
        c = f * s.c + i * z
        return {"h": tanh(c), "c": c, "i": i, "f": f, "z": z}


class NIAF(Gated):
    """No input activation function."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i, f = (gate(w, name, s.c, x, s.h) for name in "if")
        z = w.z(x, s.h)
        c = f * s.c + i * z
        o = gate(w, "o", c, x, s.h)
        return {"h": o * tanh(c), "c": c, "i": i, "f": f, "z": z, "o": o}


class NOAF(Gated):
    """No output activation function, so the unbounded state reaches the output."""

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i, f = (gate(w, name, s.c, x, s.h) for name in "if")
        z = tanh(w.z(x, s.h))
        c = f * s.c + i * z
        o = gate(w, "o", c, x, s.h)
        return {"h": o * c, "c": c, "i": i, "f": f, "z": z, "o": o}


class CIFG(Gated):
    """Coupled input and forget gate."""

    states = ("h", "c")
    memory: ClassVar = {"i": -1}

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i = gate(w, "i", s.c, x, s.h)
        f = 1 - i
        z = tanh(w.z(x, s.h))
        c = f * s.c + i * z
        o = gate(w, "o", c, x, s.h)
        return {"h": o * tanh(c), "c": c, "i": i, "f": f, "z": z, "o": o}


class FGR(Gated):
    """Full gate recurrence: every gate also sees the three gates of the previous step."""

    states = ("h", "c", "i", "f", "o")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        u = x, s.h, s.i, s.f, s.o
        i, f = (gate(w, name, s.c, *u) for name in "if")
        z = tanh(w.z(x, s.h))
        c = f * s.c + i * z
        o = gate(w, "o", c, *u)
        return {"h": o * tanh(c), "c": c, "i": i, "f": f, "z": z, "o": o}
