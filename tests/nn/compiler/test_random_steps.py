"""Steps that nobody tuned the compiler for, against autograd."""

import random
from dataclasses import dataclass

import pytest
import torch
from nn.compiler.agreement import (
    GRADIENT_TOLERANCE,
    OUTPUT_TOLERANCE,
    assert_agrees,
    assert_close,
    results_and_gradients,
    with_backend,
)
from torch.nn import functional as F

from lstmlab import Cell, Recurrent

OPERATIONS = {
    "add": lambda a, b: torch.add(a, b, alpha=0.5) + 1,
    "sub": lambda a, b: 0.3 - a - b,
    "mul": lambda a, b: -a * b.tanh(),
    "div": lambda a, b: a / (1.5 + b**2) / 3,
    "reciprocal": lambda a, b: 2 / (1 + a.abs()),
    "sigmoid": lambda a, b: a.sigmoid(),
    "exp": lambda a, b: a.tanh().exp(),
    "log": lambda a, b: (0.1 + a * a).log() + b.square().log1p(),
    "roots": lambda a, b: (1 + a * a).sqrt() - (1 + b * b).rsqrt() + (2 + a.tanh()) ** -1.5,
    "cube": lambda a, b: a.tanh() ** 3,
    "extremes": lambda a, b: torch.maximum(a, b) - 0.5 * torch.minimum(a, b),
    "clamp": lambda a, b: a.clamp(-0.4, 0.6) + b.clamp_min(0.1) + a.clamp_max(0.2),
    "where": lambda a, b: torch.where(((a > 0.1) & ~(b >= 0.2)) | (b < -0.3), a, 2 * b),
    "mask": lambda a, b: (a <= 0.1).float() * b + b.masked_fill(a > 0.3, 1.0) * (a + 0.01).sign(),
    "lerp": lambda a, b: torch.lerp(a, b, a.sigmoid()) + torch.addcmul(a, a.tanh(), b, value=0.2),
    "rectifiers": lambda a, b: a.relu() + F.leaky_relu(b, 0.2) + F.elu(a, 0.7),
    "hard": lambda a, b: F.hardtanh(a, -0.3, 0.5) + F.hardsigmoid(4 * b),
    "smooth": lambda a, b: F.softplus(a, beta=2) + F.silu(b) + F.logsigmoid(a) + F.softsign(b),
    "detach": lambda a, b: a.detach() * b.tanh(),
    "in place": lambda a, b: a.clone().mul_(0.5).add_(b).tanh_(),
    "constants": lambda a, b: torch.full_like(a, 0.2) * b + torch.tensor(0.5) * a + a.new_ones(a.shape),
}
# Too long or too steep to chain at random.
FURTHER_OPERATIONS = {
    "gelu": lambda a, b: F.gelu(3 * a) + F.gelu(3 * b, approximate="tanh") + b.erf(),
    "activations": lambda a, b: F.mish(3 * a) + F.hardswish(9 * b) + F.celu(a, 0.5) + F.selu(b) + F.threshold(a, 0, 2),
    "powers": lambda a, b: a.sigmoid() ** (8 * b.sigmoid()) + 2**a + (0.1 + b.abs()) ** 0.3 + b.tanh() ** 17,
    "waves": lambda a, b: (9 * a).sin() + (9 * b).cos() + a.sinh() - b.tanh().cosh(),
    "exponentials": lambda a, b: a.expm1() + a.exp2() + torch.logaddexp(a, b).tanh() + (2 + a).log2() + (2 + a).log10(),
    "steps": lambda a, b: (3 * a).round() + (3 * a).floor() * b.tanh() + (3 * a).ceil(),
    "copies": lambda a, b: torch.empty_like(a).copy_(a) + torch.addcdiv(a, b, 2 + a, value=0.5),
}
ACROSS_UNITS = {
    "sums": lambda a, b, p: a.sum(1, keepdim=True).tanh() * b + b.mean(-1)[:, None] * p.sum() + p.mean() * a,
    "largest": lambda a, b, p: a / (1 + a.abs().amax(1, keepdim=True)) + b.amin(1, True) + b.max(1, True).values,
    "moments": lambda a, b, p: (a - a.mean(1, True)) / (a.var(1, keepdim=True) + 1).sqrt() + b.std(1, False, True),
    "norms": lambda a, b, p: F.normalize(a) + b.norm(1, dim=1, keepdim=True) / 50 + a * F.normalize(p, dim=0),
    "layer norm": lambda a, b, p: F.layer_norm(a, p.shape, p, p * p) + F.layer_norm(b, p.shape).tanh(),
    "rms norm": lambda a, b, p: F.rms_norm(a + b, p.shape, p),
    "softmax": lambda a, b, p: (3 * a).softmax(1) + b.log_softmax(-1) * p.softmax(0) + b.logsumexp(1, True).tanh(),
    "cumsum": lambda a, b, p: (a.softmax(1).cumsum(1) * b.cumsum(-1)).tanh() + p.cumsum(0),
    "slices": lambda a, b, p: torch.cat([a[:, 2:] * b[:, :-2], p[:2] * b[:, -1:]], 1) + a[:, 0, None] + b[...],
    "joins": lambda a, b, p: torch.cat([a, b.tanh()], 1).softmax(1).cumsum(1)[:, 1 : 1 + len(p)] * p,
    "shifts": lambda a, b, p: a.roll(1, 1) * F.pad(b[:, 1:], (0, 1), value=0.5) + torch.var_mean(a, 1, True, True)[0],
    "in part": lambda a, b, p: in_part(a, b),
    "dropout": lambda a, b, p: F.dropout(a, 0.3) + 0.1 * torch.randn_like(b) * b.tanh() + torch.rand(len(a), 1),
    "coins": lambda a, b, p: torch.bernoulli(a.sigmoid()) * b + torch.bernoulli(a.detach(), 0.3),
}


def in_part(a, b):
    result = a.clone()
    result[:, 1:3] = b[:, :2].tanh()
    return result


@dataclass(frozen=True)
class RandomCell(Cell):
    seed: int

    states = ("h", "c", "m")

    def step(self, w, x, s):
        draw = random.Random(self.seed)
        values = [s.h, s.c, s.m, w.first(x), w["p"] * s.h]
        for index in range(14):
            if draw.random() < 0.35:
                operands = [
                    v.detach() if draw.random() < 0.2 else v for v in draw.choices([x, *values], k=draw.randint(1, 3))
                ]
                values.append(getattr(w, f"map{index}")(*operands, bias=draw.random() < 0.7))
            else:
                values.append(draw.choice(list(OPERATIONS.values()))(values[-1], draw.choice(values)))
        return {
            "h": (values[-1] + values[3]).tanh(),
            "c": draw.choice(values).tanh(),
            "m": draw.choice([s.h, s.m, values[3]]),
        }


@pytest.mark.parametrize("seed", range(8))
def test_a_random_step_equals_autograd(device, seed):
    draw = random.Random(seed)
    inputs, width, batch = draw.randint(1, 20), draw.randint(1, 40), draw.randint(1, 12)
    layer = Recurrent(RandomCell(seed), inputs, width, backend="fused").to(device)
    x = torch.randn(draw.randint(1, 6), batch, inputs).to(device)
    state = tuple(torch.randn(3, 1, batch, width).to(device))
    results, gradients = results_and_gradients(layer, x, state)
    exact = results_and_gradients(
        with_backend(layer, "reference").double(), x.double(), tuple(s.double() for s in state)
    )
    assert_close(results, exact[0], OUTPUT_TOLERANCE)
    assert_close(gradients, exact[1], GRADIENT_TOLERANCE)


class ReversedGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, value: value.clone())
    backward = staticmethod(lambda ctx, gradient: -gradient)


def cell_of(function):
    class Made(Cell):
        def step(self, w, x, s):
            return {"h": function(w, x, s.h)}

    return Made


@pytest.mark.parametrize("name", OPERATIONS | FURTHER_OPERATIONS)
def test_each_operation(device, name):
    operation = (OPERATIONS | FURTHER_OPERATIONS)[name]
    cell = cell_of(lambda w, x, h: operation(w.a(x), w.b(x, h)))
    assert_agrees(Recurrent(cell, 3, 19, backend="fused").to(device), torch.randn(3, 7, 3).to(device))


@pytest.mark.parametrize("width", [3, 37])
@pytest.mark.parametrize("name", ACROSS_UNITS)
def test_each_operation_across_units(device, name, width):
    if name in ("dropout", "coins") and device == "cuda":
        pytest.skip("CUDA's dropout draws other numbers than its bernoulli_")
    cell = cell_of(lambda w, x, h: ACROSS_UNITS[name](w.a(x), w.b(x, h), w["p"]))
    layer = Recurrent(cell, 3, width, bidirectional=True, backend="fused").to(device)
    assert_agrees(layer, torch.randn(3, 5, 3).to(device))


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda w, x, h: w.h(x[:, :-1], h).tanh() * x[:, -1:], id="a slice of the input"),
        pytest.param(lambda w, x, h: F.glu(w.g(x, h, width=10)), id="a map of another width"),
        pytest.param(lambda w, x, h: h.tanh() @ w("A", shape=(5, 5)) + x, id="a matrix by name"),
        pytest.param(lambda w, x, h: w.a(h, width=1).sigmoid() * x + w("k", shape=()), id="single numbers"),
        pytest.param(lambda w, x, h: w.h(torch.cat([x, h], dim=1)).tanh(), id="operands joined by hand"),
        pytest.param(lambda w, x, h: w.u(w.u(h + x).tanh()).tanh(), id="one matrix twice"),
        pytest.param(lambda w, x, h: x * w.g(x, h).sigmoid() + 0.5 * h, id="the input unit by unit"),
        pytest.param(lambda w, x, h: w.h(x) * (torch.full_like(h, 41) / 41).floor(), id="an exact quotient"),
        pytest.param(lambda w, x, h: w["decay"] * h + x, id="no product"),
        pytest.param(lambda w, x, h: w.h(x, ReversedGradient.apply(h)).tanh(), id="a derivative of the user's own"),
    ],
)
def test_other_ways_to_write_a_step(device, function):
    assert_agrees(Recurrent(cell_of(function), 5, 5, backend="fused").to(device), torch.randn(4, 3, 5).to(device))


def test_equal_gradients_share_no_memory(device):
    """Clipping changes each of them in place."""
    layer = Recurrent(cell_of(lambda w, x, h: (w.a(x) + w.b(h)).tanh()), 3, 6, backend="fused").to(device)
    layer(torch.randn(2, 2, 3).to(device))[0].sum().backward()
    expected = [2 * parameter.grad for parameter in layer.parameters()]
    assert_close([parameter.grad.mul_(2) for parameter in layer.parameters()], expected, 0)


@pytest.mark.parametrize(
    "function", [torch.exp, torch.expm1, torch.sigmoid, torch.tanh, torch.log, torch.log1p, F.logsigmoid, torch.floor]
)
def test_functions_are_accurate_everywhere(device, function):
    magnitudes = torch.cat([torch.logspace(-30, 30, 2001), torch.linspace(0, 87, 2001)])
    special = torch.tensor([0, -1, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([magnitudes, -magnitudes, special])
    x = x[(x.abs() <= 87) | (x.abs() > 110) | x.isnan()]  # between these, exp is subnormal or nearly overflows
    layer = Recurrent(cell_of(lambda w, x, h: function(x)), len(x), len(x), backend="fused")
    ours, exact = layer(x[None].to(device))[0][0].cpu(), function(x.double()).float()
    tolerance = 1e-5 if device == "cuda" else 1e-6  # a GPU's exp rounds x / ln 2 first
    torch.testing.assert_close(ours, exact, rtol=tolerance, atol=1e-37, equal_nan=True)


@pytest.mark.parametrize("function", [torch.sin, torch.cos, torch.erf, torch.round])
def test_composed_functions_are_close_over_a_wide_range(device, function):
    x = torch.cat([torch.linspace(-6, 6, 961), torch.linspace(-3e4, 3e4, 1000), torch.tensor([torch.inf, torch.nan])])
    layer = Recurrent(cell_of(lambda w, x, h: function(x)), len(x), len(x), backend="fused")
    ours = layer(x[None].to(device))[0][0].cpu()
    torch.testing.assert_close(ours, function(x.double()).float(), rtol=0, atol=2e-6, equal_nan=True)
