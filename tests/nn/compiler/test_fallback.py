"""What the kernels cannot do runs on the reference loop and says so once, or is refused by name."""

import itertools
import random
import warnings

import numpy as np
import pytest
import torch
from nn.compiler.agreement import assert_close, with_backend

from lstmlab import Cell, Recurrent, UserError
from lstmlab.nn.compiler import scan

OUTSIDE = torch.ones(4)
LOG = []
CALLS = itertools.count()


class Normalised(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h).softmax(dim=0)}


class Branching(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h).tanh() if (s.h > 0).any() else w.h(x, s.h)}


class Capturing(Cell):
    def step(self, w, x, s):
        return {"h": OUTSIDE * w.h(x, s.h)}


class Reading(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h) * float(w["p"].detach().numpy().mean())}


class Counting(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h) * 1 if next(CALLS) % 20 else 1 * w.h(x, s.h).clone()}


class Singling(Cell):
    def step(self, w, x, s):
        h = w.h(x, s.h)
        h[:2] = 0
        return {"h": h}


class Flipping(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h).flip(1)}


class Striding(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h, width=8)[:, ::2]}


class Penalising(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h) / w["W_h"].norm()}


class Tossing(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h) * (random.random() < 2)}


class TossingWithNumpy(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h) * (np.random.rand() < 2)}


class Logging(Cell):
    def step(self, w, x, s):
        LOG.append(s.h)
        return {"h": w.h(x, s.h)}


class Averaging(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x, s.h) / len(x)}


class Hooking(Cell):
    def step(self, w, x, s):
        if s.h.requires_grad:
            s.h.register_hook(torch.tanh)
        return {"h": w.h(x, s.h)}


class HookingAJoin(Cell):
    def step(self, w, x, s):
        joined = torch.cat([x, s.h], 1)
        if joined.requires_grad:
            joined.register_hook(torch.tanh)
        return {"h": w.h(joined)}


def with_gradient(function):
    class Changed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, value: value.clone())
        backward = staticmethod(lambda ctx, gradient: function(gradient))

    return Changed.apply


class ClippingAWeight(Cell):
    def step(self, w, x, s):
        return {"h": w.h(x) + with_gradient(lambda g: g.clamp(-0.1, 0.1))(w["p"].sigmoid()) * s.h}


class CentringAGradient(Cell):
    def step(self, w, x, s):
        return {"h": with_gradient(lambda g: g.sum(0).expand_as(g))(w.h(x, s.h))}


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(scan, "_warned", set())


@pytest.mark.parametrize(
    ("cell", "dtype", "cause"),
    [
        (Normalised, torch.float32, "across the sequences"),
        (Branching, torch.float32, "any"),
        (Capturing, torch.float32, "from outside"),
        (Reading, torch.float32, "values in Python, with numpy"),
        (Counting, torch.float32, "differs from one call"),
        (Singling, torch.float32, "adjacent units"),
        (Flipping, torch.float32, "flip"),
        (Striding, torch.float32, "adjacent units"),
        (Penalising, torch.float32, "a matrix other than in a map"),
        (Tossing, torch.float32, "random numbers"),
        (TossingWithNumpy, torch.float32, "random numbers"),
        (Logging, torch.float32, "keeps a tensor"),
        (Averaging, torch.float32, "batch size"),
        (Hooking, torch.float32, "hook"),
        (HookingAJoin, torch.float32, "hook"),
        (ClippingAWeight, torch.float32, "summed over the batch"),
        (CentringAGradient, torch.float32, "summed over the batch"),
        ("mlstm", torch.float32, "not .batch, width"),
        ("lstm", torch.float64, "float64"),
    ],
)
def test_auto_warns_once_and_fused_refuses(cell, dtype, cause):
    layer, x = Recurrent(cell, 1, 4).to(dtype), torch.randn(5, 2, 1, dtype=dtype)
    with pytest.warns(UserWarning, match=cause):
        output, _ = layer(x)
    with warnings.catch_warnings(action="error"):
        layer(x)
        assert torch.equal(output, with_backend(layer, "reference")(x)[0])
    with pytest.raises(UserError, match=cause):
        with_backend(layer, "fused")(x)


def gradient_penalty(layer, x):
    state = torch.zeros(1, 2, 4, requires_grad=True)
    slopes = torch.autograd.grad(layer(x, (state, state))[0].square().sum(), [x, state], create_graph=True)
    return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), list(layer.parameters()))


def vectorised_jacobian(layer, x):
    return [torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True)]


def functional_gradient(layer, x):
    return [torch.func.grad(lambda x: layer(x)[0].sum())(x)]


def forward_derivative(layer, x):
    with torch.autograd.forward_ad.dual_level():
        output, _ = layer(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))
        return [torch.autograd.forward_ad.unpack_dual(output).tangent]


@pytest.mark.parametrize("derive", [gradient_penalty, vectorised_jacobian, functional_gradient, forward_derivative])
def test_other_derivatives(derive):
    layer, x = Recurrent("peephole", 3, 4), torch.randn(5, 2, 3, requires_grad=True)
    with pytest.warns(UserWarning, match="reference loop"):
        ours = derive(layer, x)
    assert_close(ours, derive(with_backend(layer, "reference"), x), 1e-4)
    with pytest.raises(UserError, match="derivatives"):
        derive(with_backend(layer, "fused"), x)


def test_a_weight_of_the_wrong_shape_never_reaches_the_kernels():
    layer = Recurrent("lstm", 3, 4, backend="fused")
    layer(torch.randn(2, 2, 3))
    layer.layers[0].W_i = torch.nn.Parameter(torch.ones(2, 2))
    with pytest.raises(UserError, match="W_i has the shape"):
        layer(torch.randn(2, 2, 3))


def test_a_second_derivative_sees_the_same_random_numbers():
    layer, x = Recurrent("zoneout", 3, 4), torch.randn(5, 2, 3, requires_grad=True)
    torch.manual_seed(1)
    with pytest.warns(UserWarning, match="reference loop"):
        ours = gradient_penalty(layer, x)
    torch.manual_seed(1)
    assert_close(ours, gradient_penalty(with_backend(layer, "reference"), x), 1e-4)


def test_the_environment_decides_for_layers_left_at_auto(monkeypatch):
    monkeypatch.setenv("LSTMLAB_BACKEND", "reference")
    x = torch.randn(2, 2, 3)
    assert Recurrent("lstm", 3, 4)(x)[0].grad_fn.name() != "_ScanBackward"
    assert Recurrent("lstm", 3, 4, backend="fused")(x)[0].grad_fn.name() == "_ScanBackward"
    monkeypatch.setenv("LSTMLAB_BACKEND", "triton")
    with pytest.raises(UserError, match="Unknown LSTMLAB_BACKEND 'triton'"):
        Recurrent("lstm", 3, 4)
