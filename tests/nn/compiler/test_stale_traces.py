"""A trace holds Python's numbers as constants. Wherever one is changed, the kernels must follow."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nn.compiler.agreement import assert_agrees

from lstmlab import Cell, Recurrent, UserError
from lstmlab.nn.compiler import compiled

GAIN = 1.0
SETTINGS = {"gains": [1.0], "array": np.ones(1)}


def gain():
    return GAIN


class Plain:
    gain = 1.0

    def __call__(self):
        return self.gain


def leaky_cell():
    enclosed = 1.0

    class Base(Cell):
        inherited = 1.0

        def method(self):
            return 1.0

    class Leaky(Base):
        def __init__(self):
            self.own, self.nested, self.call = 1.0, SimpleNamespace(inner=Plain()), partial(Plain())

        def step(self, w, x, s):
            h = self.own * self.inherited * self.nested.inner.gain * self.method() * self.call() * gain() * enclosed
            return {"h": h * SETTINGS["gains"][-1] * float(SETTINGS["array"][0]) * s.h + w.h(x)}

    def enclose(value):
        nonlocal enclosed
        enclosed = value

    return Leaky(), enclose


def test_every_change_is_followed(monkeypatch):
    (cell, enclose), x = leaky_cell(), torch.randn(5, 2, 3)
    monkeypatch.setitem(SETTINGS, "gains", [1.0])
    monkeypatch.setitem(SETTINGS, "array", np.ones(1))
    layer = Recurrent(cell, 3, 4, backend="fused")
    changes = [
        partial(setattr, cell, "own"),
        partial(setattr, type(cell).__base__, "inherited"),
        partial(setattr, type(cell), "inherited"),
        partial(setattr, cell.nested.inner, "gain"),
        partial(setattr, cell.call.func, "gain"),
        partial(monkeypatch.setitem, globals(), "GAIN"),
        partial(SETTINGS["gains"].__setitem__, 0),
        SETTINGS["gains"].append,
        SETTINGS["array"].fill,
        enclose,
        lambda value: setattr(cell.method.__func__, "__code__", eval(f"lambda self: {value}").__code__),
        lambda value: setattr(type(cell), "method", lambda self: value),
    ]
    before = layer(x)[0]
    for change in changes:
        change(0.5)
        assert not torch.equal(layer(x)[0], before)
        assert_agrees(layer, x)
        change(1.0)
        assert torch.equal(layer(x)[0], before)


def test_options_in_slots_and_in_torchs_layers():
    @dataclass(frozen=True, slots=True)
    class Slotted(Cell):
        leak: float

        def step(self, w, x, s):
            return {"h": self.leak * s.h + rectifier(w.h(x))}

    rectifier, x = torch.nn.LeakyReLU(), torch.randn(5, 2, 3)
    for leak, slope in [(0.5, 0.1), (0.25, 0.1), (0.25, 0.2)]:
        rectifier.negative_slope = slope
        assert_agrees(Recurrent(Slotted(leak), 3, 4, backend="fused"), x)


def test_a_global_that_only_shares_a_name_traces_nothing(monkeypatch):
    """Scripts assign `h` at every step of training."""
    layer, x = Recurrent(leaky_cell()[0], 3, 4, backend="fused"), torch.randn(5, 2, 3)
    monkeypatch.setitem(globals(), "h", layer(x)[1])
    monkeypatch.setattr(compiled, "trace", lambda *_: pytest.fail("traced again"))
    for _ in range(2):
        monkeypatch.setitem(globals(), "h", layer(x)[1])


def test_an_annealed_option_stops_compiling_and_an_annealed_constant_never_starts(monkeypatch):
    class Annealed(Cell):
        rate = 0.31

        def constants(self, width):
            return {"leak": torch.ones(width)}

        def step(self, w, x, s):
            return {"h": self.rate * w["leak"] * s.h + w.h(x)}

    monkeypatch.setattr(compiled, "MOST_VERSIONS", 1)
    layer, x = Recurrent(Annealed, 3, 4, backend="fused"), torch.randn(5, 2, 3)
    before = layer(x)[0]
    layer.layers[0].leak.fill_(0.5)
    assert not torch.equal(layer(x)[0], before)
    assert_agrees(layer, x)
    layer.cell.rate = 0.32
    with pytest.raises(UserError, match="keeps changing"):
        layer(x)
