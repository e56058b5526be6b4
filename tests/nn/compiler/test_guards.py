"""A trace holds Python's numbers as constants. Wherever one is changed, the kernels must follow."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nn.compiler.agreement import assert_agrees, with_backend

from lstmlab import Cell, Recurrent
from lstmlab.cells import RNN, lstm
from lstmlab.nn.compiler import guards
from lstmlab.nn.compiler.cpu import build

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
    monkeypatch.setattr(guards, "trace", lambda *_: pytest.fail("traced again"))
    for _ in range(2):
        monkeypatch.setitem(globals(), "h", layer(x)[1])


def test_an_annealed_number_compiles_nothing(monkeypatch):
    class Annealed(Cell):
        def step(self, w, x, s):
            return {"h": getattr(self, "rate", 0.9) * s.h + w.h(x)}

    layer, x = Recurrent(Annealed, 3, 4, backend="fused"), torch.randn(5, 2, 3)
    layer(x)
    monkeypatch.setattr(build, "_machine_code", lambda *_: pytest.fail("compiled again"))
    for Annealed.rate in np.linspace(0.1, 0.8, 12).tolist():
        assert_agrees(layer, x)


def test_an_edited_derivative_is_followed():
    class Spike(torch.autograd.Function):
        slope = 10

        @staticmethod
        def forward(ctx, v):
            ctx.save_for_backward(v)
            return (v > 0).float()

        @staticmethod
        def backward(ctx, g):
            return g / (1 + Spike.slope * ctx.saved_tensors[0].abs()) ** 2

    class Spiking(Cell):
        fire = staticmethod(lambda v: (v > 0).float())

        def step(self, w, x, s):
            return {"h": self.fire(w.h(x, s.h)) + w["p"] * s.h}

    layer, x = Recurrent(Spiking, 3, 4, backend="fused"), torch.randn(5, 2, 3)
    assert_agrees(layer, x)
    Spiking.fire = staticmethod(Spike.apply)  # the same forward pass
    for Spike.slope in (10, 10, 2):
        assert_agrees(layer, x)


def test_another_cell_may_be_put_in():
    layer, other, x = Recurrent("rnn", 3, 4), Recurrent(RNN("relu"), 3, 4), torch.randn(5, 2, 3)
    other.load_state_dict(layer.state_dict())
    layer(x)
    layer.cell = other.cell
    assert torch.equal(layer(x)[0], other(x)[0])


def test_an_edit_of_a_shipped_cell_is_followed(monkeypatch):
    layer, x = Recurrent("zoneout", 3, 4, backend="fused").eval(), torch.randn(5, 2, 3)
    for change in [
        partial(monkeypatch.setattr, lstm.LSTM, "step", lstm.Coupled.step),  # of its base class
        partial(monkeypatch.setattr, lstm, "tanh", torch.sin),
        partial(monkeypatch.setattr, lstm, "tanh", lambda a: GAIN * a),
        partial(monkeypatch.setitem, globals(), "GAIN", 0.5),
    ]:
        before = layer(x)[0]
        change()
        assert not torch.equal(layer(x)[0], before)
        assert_agrees(layer, x)


@pytest.mark.filterwarnings("ignore:.*reference loop")
def test_a_step_that_asks_for_the_batch_size_or_the_grad_mode():
    class Asking(Cell):
        def step(self, w, x, s):
            return {"h": w.h(x, s.h) * (0.5 if len(x) > 8 else 0.25) * (1 if torch.is_grad_enabled() else 2)}

    layer = Recurrent(Asking, 3, 4)
    for batch in (9, 4):
        x = torch.randn(5, batch, 3)
        for mode in (torch.enable_grad, torch.no_grad):
            with mode():
                torch.testing.assert_close(layer(x), with_backend(layer, "reference")(x))
