"""What a cell may declare or leave to be inferred: widths, initial values, modules and further inputs."""

import copy

import pytest
import torch
from nn.compiler.agreement import assert_agrees
from torch import nn, sigmoid, tanh
from torch.nn import functional as F
from torch.testing import assert_close

from lstmlab import Cell, Recurrent


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(6, 4, 3)


class Chunked(Cell):
    states = ("h", "c")

    def step(self, w, x, s):
        i, f, z, o = w.gates(x, s.h).chunk(4, -1)
        c = sigmoid(f) * s.c + sigmoid(i) * tanh(z)
        return {"h": sigmoid(o) * tanh(c), "c": c}


@pytest.mark.parametrize("width", [1, 4, 7])
def test_a_map_that_is_cut_into_four_is_four_times_as_wide(width, x):
    ours, theirs = Recurrent(Chunked, 3, width, backend="fused"), nn.LSTM(3, width)
    matrix, bias = torch.cat([theirs.weight_ih_l0, theirs.weight_hh_l0], 1).T, theirs.bias_ih_l0 + theirs.bias_hh_l0
    ours.layers[0].load_state_dict({"W_gates": matrix, "b_gates": bias})
    assert_close(ours(x), theirs(x))
    assert_agrees(ours, x)


class Windowed(Cell):
    """It gates its input, remembers it for a step, and projects its output."""

    states = ("h", "previous")

    def step(self, w, x, s):
        gated = sigmoid(w.q(s.h) + w["p"]) * x
        return {"h": w.out(tanh(w.m(gated, s.previous)), width=2), "previous": x}


def test_widths_follow_from_their_use(x):
    layer = Recurrent(Windowed, 3, 9, num_layers=2, backend="fused")
    shapes = {name: tuple(weight.shape) for name, weight in layer.layers[0].named_parameters() if name[0] != "b"}
    assert shapes == {"W_q": (2, 3), "p": (3,), "W_m": (6, 9), "W_out": (9, 2)}
    assert (layer.output_size, layer.state_shapes) == (2, {"h": (2,), "previous": (3,)})
    first, state = layer(x[:2])
    assert_close(torch.cat([first, layer(x[2:], state)[0]]), layer(x)[0])
    assert_agrees(layer, x, state)


def test_stated_initial_values():
    class Started(Cell):
        def step(self, w, x, s):
            return {"h": w.a(x, bias_init=2) + w.b(s.h, init=nn.init.eye_) * w("gain", init=0.5)}

    layer = Recurrent(Started, 3, 4)
    for _ in range(2):
        own = layer.layers[0]
        assert_close([own.b_a, own.W_b, own.gain], [torch.full([4], 2.0), torch.eye(4), torch.full([4], 0.5)])
        nn.init.normal_(own.W_b)
        layer.reset_parameters()


class Variational(Cell):
    states = ("h", "mask")

    def initial_state(self, w, s):
        return {"h": w["h0"], "mask": F.dropout(torch.ones_like(s.mask), 0.5, s.training)}

    def step(self, w, x, s):
        return {"h": tanh(w.h(x, s.mask * s.h)), "mask": s.mask}


def test_a_mask_for_the_whole_sequence_and_a_learned_start(x):
    layer = Recurrent(Variational, 3, 32, backend="fused")
    assert_agrees(layer, x)
    masks = layer.inspect(x)["mask"][0]
    assert set(masks.unique().tolist()) == {0, 2} and (masks == masks[0]).all()
    assert (layer.eval()(x)[1][1] == 1).all()
    assert torch.autograd.grad(layer(x)[0].sum(), layer.layers[0].h0)[0].all()


class Decaying(Cell):
    extra_inputs = {"dt": 1}  # noqa: RUF012

    def step(self, w, x, s):
        return {"h": torch.exp(-s.dt) * s.h + w.h(x)}


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_a_second_input_sequence(backend, x):
    layer, dt = Recurrent(Decaying, 3, 5, batch_first=True, backend=backend), torch.rand(6, 4, 1, requires_grad=True)
    h, own = 0, layer.layers[0]
    for t in range(3):
        h = torch.exp(-dt[:, t]) * h + x[:, t] @ own.W_h + own.b_h
    final = layer(x, lengths=[3] * 6, dt=dt)[1][0]
    assert_close(*([result, *torch.autograd.grad(result.sum(), dt)] for result in (final, h)))
    assert_close(layer.step(x[:, 0], dt=dt[:, 0])[0], x[:, 0] @ own.W_h + own.b_h)


class Holding(Cell):
    def __init__(self):
        self.inner = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Dropout(0.3), nn.Linear(7, 5, bias=False))

    def step(self, w, x, s):
        return {"h": tanh(w.h(x) + self.inner(s.h))}


def test_each_layer_trains_and_saves_its_own_copy_of_a_held_module(x):
    layer = Recurrent(Holding, 3, 5, num_layers=2, backend="fused")
    assert {"layers.0.inner.1.weight", "layers.1.inner.3.weight"} < set(layer.state_dict())
    assert len(list(layer.parameters())) == 2 * 7
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.5)
    assert_agrees(layer, x)
    assert not torch.equal(layer(x)[0], layer(x)[0])
    for own in layer.layers:
        own.inner[2].p = 0
    assert torch.equal(layer(x)[0], layer(x)[0])
    assert torch.equal(torch.compile(layer, backend="eager", fullgraph=True)(x)[0], layer(x)[0])
    own, values = copy.deepcopy(layer).eval().layers[0], layer.eval().inspect(x)["h"][0]
    assert_close(values[1], tanh(x[1] @ own.W_h + own.b_h + own.inner(values[0])))


def test_a_held_batch_norm_keeps_its_statistics_in_the_layer(x):
    class Normalised(Cell):
        norm = nn.BatchNorm1d(5)

        def step(self, w, x, s):
            return {"h": tanh(self.norm(w.h(x, s.h)))}

    layer = Recurrent(Normalised, 3, 5, backend="reference")
    layer(x)
    assert (layer.layers[0].norm.num_batches_tracked, Normalised.norm.num_batches_tracked) == (6, 0)


class ConvLSTM(Cell):
    """On images of one channel, 4 by 4. hidden_size counts the state's channels."""

    states = ("h", "c")

    def state_shapes(self, inputs, width):
        return {"h": (width * 16,), "c": (width, 4, 4)}

    def step(self, w, x, s):
        image, channels = torch.cat([x, s.h], 1).unflatten(1, (-1, 4, 4)), s.c.shape[1]
        i, f, z, o = F.conv2d(image, w("kernel", shape=(4 * channels, image.shape[1], 3, 3)), padding=1).chunk(4, 1)
        c = sigmoid(f) * s.c + sigmoid(i) * tanh(z)
        return {"h": (sigmoid(o) * tanh(c)).flatten(1), "c": c}


def test_a_convolutional_lstm_runs_on_the_reference_loop():
    layer, x = Recurrent(ConvLSTM, 16, 2, num_layers=2, backend="reference"), torch.randn(5, 3, 16)
    output, (_, c) = layer(x, lengths=[5, 2, 5])
    assert (output.shape, c.shape) == ((5, 3, 32), (2, 3, 2, 4, 4))
    assert_close(c[:, 1], layer(x[:2, 1])[1][1])
