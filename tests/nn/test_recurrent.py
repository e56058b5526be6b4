"""Recurrent in the place of torch's own layers."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
from nn.compiler.agreement import as_tuple
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from lstmlab import Cell, Recurrent, UserError
from lstmlab.cells import SLSTM

KINDS = [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")]
BACKENDS = ["reference", "fused"]


@pytest.fixture(autouse=True)
def x():
    torch.manual_seed(0)
    return torch.randn(7, 4, 3, requires_grad=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 3, "bidirectional": True, "batch_first": True}, {"bias": False, "num_layers": 2}]
)
def test_it_equals_torch(kind, options, backend, x):
    theirs = kind(3, 5, **options)
    ours = Recurrent.from_torch(theirs, backend)
    for input in (x, x[0]):  # the second is unbatched
        with torch.no_grad():
            _, state = theirs(input)
        assert_close(ours(input), theirs(input))
        assert_close(ours(input, state), theirs(input, state))
    assert_close(*(torch.autograd.grad(layer(x)[0].square().sum(), x) for layer in (ours, theirs)))


def test_weight_gradients_equal_torchs(x):
    ours = Recurrent.from_torch(theirs := nn.LSTM(3, 5), "fused")
    for layer in (ours, theirs):
        layer(x)[0].square().sum().backward()
    matrices = torch.cat([getattr(ours.layers[0], f"W_{gate}").grad for gate in "ifzo"], dim=1)
    assert_close(matrices.T, torch.cat([theirs.weight_ih_l0.grad, theirs.weight_hh_l0.grad], dim=1))
    assert_close(ours.layers[0].b_f.grad, theirs.bias_ih_l0.grad[5:10])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("lengths", "batch_first"), [([6, 4, 4, 1], False), ([2, 7, 1, 5], True)])
def test_packed_sequences_equal_torchs(backend, lengths, batch_first, x):
    theirs = nn.LSTM(3, 5, num_layers=2, bidirectional=True, batch_first=batch_first)
    ours, state = Recurrent.from_torch(theirs, backend), tuple(torch.randn(2, 4, 4, 5))
    packed = pack_sequence([x[:length, index] for index, length in enumerate(lengths)], enforce_sorted=not batch_first)
    results = [layer(packed, state) for layer in (ours, theirs)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.data.square().sum() + c.sum(), x, retain_graph=True) for y, (_, c) in results))


def test_from_torch_keeps_type_and_mode():
    ours = Recurrent.from_torch(nn.GRU(3, 5, num_layers=2, dropout=0.3).double().eval())
    assert (next(ours.parameters()).dtype, ours.training, ours.dropout) == (torch.float64, False, 0.3)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru", "clockwork"])
def test_a_stream_equals_the_whole_sequence(cell, batch_first, x):
    layer, state = Recurrent(cell, 3, 8, num_layers=2, batch_first=batch_first), None
    whole, final = layer(x)
    for x_t, expected in zip(x.unbind(int(batch_first)), whole.unbind(int(batch_first)), strict=True):
        y, state = layer.step(x_t, state)
        assert_close(y, expected)
    assert_close(state, final)


def test_dropout_acts_between_layers_and_only_in_training(x):
    layer = Recurrent("lstm", 3, 8, num_layers=2, dropout=0.5)
    assert not torch.equal(layer(x)[0], layer(x)[0])
    assert layer(x)[0].all()
    assert torch.equal(layer.eval()(x)[0], layer(x)[0])


def test_inspect_gives_every_gate_of_every_layer(x):
    layer = Recurrent("lstm", 3, 5, num_layers=2, batch_first=True)
    v = layer.inspect(x)
    assert {name: value.shape for name, value in v.items()} == dict.fromkeys("hcifzo", (2, 7, 4, 5))
    assert_close(v["h"][-1], layer(x)[0])
    assert_close(v["c"][:, :, 1:], v["f"][:, :, 1:] * v["c"][:, :, :-1] + (v["i"] * v["z"])[:, :, 1:])


@pytest.mark.parametrize("cell", ["peephole", "clockwork"])
def test_copies_compute_the_same(cell, x):
    layer, fresh, file = Recurrent(cell, 3, 8), Recurrent(cell, 3, 8), io.BytesIO()
    expected = layer(x)
    torch.save(layer.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for twin in (fresh, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(x), expected, rtol=0, atol=0)


def test_weights_changed_behind_autograds_back_take_effect(x):
    layer = Recurrent("rnn", 3, 16)
    with torch.no_grad():
        layer(x)
        for parameter in layer.parameters():
            parameter.data.zero_()
        assert not layer(x)[0].any()


def test_the_output_may_be_changed_in_place(x):
    layer = Recurrent("lstm", 3, 5)
    assert_close(*(torch.autograd.grad(relu(layer(x)[0]).sum(), x) for relu in (torch.relu_, torch.relu)))


def test_a_pruned_weight_follows_its_parameter(x):
    layer = Recurrent("rnn", 3, 5, bias=False)
    prune.l1_unstructured(layer.layers[0], "W_h", 0.5)
    for _ in range(2):
        layer(x)[0].sum().backward()
    assert torch.equal(layer.layers[0].W_h_orig.grad != 0, layer.layers[0].W_h_mask.bool())
    layer.layers[0].W_h_orig.data.zero_()
    assert not layer(x)[0].any()


def test_a_gradient_of_zeros_without_memory(x):
    output, (_, c) = Recurrent("lstm", 3, 5)(x)
    expected = torch.autograd.grad(c.sum(), x, retain_graph=True)
    assert_close(torch.autograd.grad(output.sgn().sum() + c.sum(), x), expected)


def test_it_is_made_and_reset_as_torchs_layers_are():
    with torch.inference_mode():
        assert Recurrent("clockwork", 3, 5, dtype=torch.float64).layers[0].period.dtype == torch.float64
    layer = Recurrent("lstm", 3, 5, num_layers=2, device="meta").to_empty(device="cpu")
    layer.reset_parameters()
    assert all(0 < parameter.abs().max() <= 5**-0.5 for parameter in layer.parameters())


@pytest.mark.parametrize("cell", ["clockwork", SLSTM(heads=2)])
def test_constants_and_wiring_come_back_from_the_meta_device(cell, x):
    original, skipped = Recurrent(cell, 3, 8), nn.utils.skip_init(Recurrent, cell, 3, 8)
    with torch.device("meta"):
        assigned = Recurrent(cell, 3, 8)
    for layer, assign in [(skipped, False), (assigned, True), (Recurrent(cell, 3, 8).to_empty(device="cpu"), False)]:
        layer.load_state_dict(original.state_dict(), assign=assign)
        assert_close(layer(x), original(x), rtol=0, atol=0)


def test_from_torch_keeps_what_is_frozen():
    theirs = nn.LSTM(3, 5, num_layers=2)
    for name, parameter in theirs.named_parameters():
        parameter.requires_grad_(name.endswith("l1"))
    with torch.no_grad():
        ours = Recurrent.from_torch(theirs)
    assert [{p.requires_grad for p in layer.parameters()} for layer in ours.layers] == [{False}, {True}]


def test_an_empty_batch():
    output, (h, _) = Recurrent("lstm", 3, 5)(torch.zeros(7, 0, 3))
    assert (output.shape, h.shape) == ((7, 0, 5), (1, 0, 5))


@pytest.mark.parametrize("backend", BACKENDS)
def test_under_autocast_its_state_stays_in_float32(backend, x):
    before, layer = nn.Linear(3, 3), Recurrent("lstm", 3, 5, num_layers=2, backend=backend)
    with torch.autocast("cpu", torch.bfloat16):
        features = before(x)
        output, _ = layer(features)
    assert features.dtype == torch.bfloat16
    assert_close(output, layer(features.float())[0], rtol=0, atol=0 if backend == "reference" else 5e-3)
    output.sum().backward()
    assert before.weight.grad.all()


def test_a_first_call_may_come_under_inference_mode_or_checkpointing(x):
    def new_cell():
        class Fresh(Cell):
            def step(self, w, x, s):
                return {"h": torch.tanh(w.h(x, s.h))}

        return Fresh

    first, second = (Recurrent(new_cell(), 3, 5, backend="fused") for _ in range(2))
    second.load_state_dict(first.state_dict())
    with torch.inference_mode():
        first(x)
    outputs = first(x)[0], checkpoint(second, x, use_reentrant=False)[0]
    assert_close(*(torch.autograd.grad(output.sum(), x) for output in outputs))


class Model(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.recurrent, self.head = (
            Recurrent(cell, 3, 6, num_layers=2, batch_first=True, backend="fused"),
            nn.Linear(6, 1),
        )

    def forward(self, x):
        return self.head(self.recurrent(2 * x)[0])


@pytest.mark.parametrize("cell", ["lstm", "zoneout"])
def test_torch_compile_takes_it_whole(cell, x):
    model, outputs = copy.deepcopy(Model(cell)), []
    for run in (torch.compile(model, backend="aot_eager", fullgraph=True), model):
        torch.manual_seed(0)
        outputs.append(run(x))
    assert torch.equal(*outputs)  # so both come from the kernels
    assert_close(*(torch.autograd.grad(output.sum(), [x, *model.parameters()]) for output in outputs))


def test_torch_compile_tells_cells_apart_and_follows_an_edit(x):
    class Leaky(Cell):
        def step(self, w, x, s):
            return {"h": self.leak * s.h + w.h(x)}

        leak = 0.5

    run = torch.compile(lambda layer: layer(x)[0], backend="eager", fullgraph=True)
    first, second = (Recurrent(Leaky, 3, 5, backend="fused") for _ in range(2))
    for layer, leak in [(first, 0.1), (second, 0.2), (first, 0.3)]:
        layer.cell.leak = leak
        assert torch.equal(run(layer), layer(x)[0])


def test_torch_compile_takes_lengths_and_still_checks_them(x):
    layer = Recurrent("gru", 3, 5, backend="fused")
    run, lengths = torch.compile(layer, backend="eager", fullgraph=True), torch.tensor([7, 0, 2, 3])
    assert_close(run(x, None, lengths), layer(x, None, lengths), rtol=0, atol=0)
    with pytest.raises(UserError, match="between 0 and 7"):
        run(x, None, lengths + 1)


def test_make_fx_records_both_passes(x):
    layer = Recurrent("lstm", 3, 5, backend="fused")

    def run(x):
        output = layer(x)[0]
        return output, torch.autograd.grad(output.square().sum(), x)

    assert_close(make_fx(run)(torch.randn_like(x).requires_grad_())(x), run(x))


@pytest.mark.parametrize("cell", ["depth_gated", "clockwork"])
def test_export_takes_the_reference_loop_with_a_free_batch_size(cell, x):
    model = Model(cell)
    exported = torch.export.export(
        model, (x[:2, :2].detach().clone(),), dynamic_shapes=({0: torch.export.Dim("batch")},)
    )
    assert_close(exported.module()(x[:, :2]), model(x[:, :2]))


def test_the_generated_source_can_be_printed():
    layer = Recurrent("peephole", 3, 5)
    assert "[x, s.h] @ W_f" in layer.source()
    assert "gradient[p_o]" in layer.source()
    assert 'define void @"backward_scan"' in layer.source(emitted=True)


class Forgetful(Cell):
    states = ("h", "c")

    def step(self, w, x, s):
        return {"h": w.h(x)}


def layer_of(function, **attributes):
    return Recurrent(type("Mine", (Cell,), {"step": function, **attributes}), 3, 5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda layer, x: layer(x[..., :2]), r"\[steps, batch, 3\], not \[7, 4, 2\]"),
        (lambda layer, x: layer(x[:0]), "no steps"),
        (lambda layer, x: layer(x.double()), "float64 but the weights"),
        (lambda layer, x: layer(x, torch.zeros(1, 4, 5)), r"state \(h, c\)"),
        (lambda layer, x: layer(x, as_tuple(layer(x[:, :2])[1])), r"\[1, 4, 5\]"),
        (lambda layer, x: layer(x, lengths=[1, 2, 3, 8]), "between 0 and 7"),
        (lambda layer, x: layer(x, lengths=[1]), "4 lengths"),
        (lambda layer, x: Recurrent("lstm", 3, 0), "hidden_size"),
        (lambda layer, x: Recurrent("lstm", 3, 5, dropout=2), "dropout"),
        (lambda layer, x: Recurrent("lstm", 3, 5, backend="fast"), "Unknown backend"),
        (lambda layer, x: Recurrent("lstm", 3, 5, bidirectional=True).step(x[0]), "whole sequence"),
        (lambda layer, x: Recurrent.from_torch(nn.LSTM(3, 5, proj_size=2)), "proj_size"),
        (lambda layer, x: Recurrent.from_torch(nn.LSTMCell(3, 5)), "not LSTMCell"),
        (lambda layer, x: Recurrent(Forgetful, 3, 5), "every state by name"),
        (lambda layer, x: layer_of(lambda self, w, x, s: {"h": s.h[0]}), "'h' is not one"),
        (lambda layer, x: layer_of(lambda self, w, x, s: {"h": torch.cat([x, s.h], 1)}), "never settle"),
        (lambda layer, x: layer_of(lambda self, w, x, s: {"h": x * s.h}), "fails on a trial batch"),
        (lambda layer, x: layer(x, dt=x), r"extra inputs \[\], not \['dt'\]"),
        (lambda layer, x: layer_of(Forgetful.step, gain=nn.Parameter(torch.ones(5))), "holds weights"),
        (lambda layer, x: layer(x.numpy(force=True)), "not as ndarray"),
        (lambda layer, x: layer(x.to("meta")), "input is meta but the weights are cpu"),
        (lambda layer, x: layer(x, tuple(torch.zeros(2, 1, 4, 5).double())), "state is torch.float64"),
        (lambda layer, x: layer(x, (torch.zeros(1, 4, 5), None)), "NoneType"),
        (lambda layer, x: layer(x, lengths=[1, 2, 3, 0.5]), "whole number"),
        (lambda layer, x: layer(pack_sequence([x[0]]), lengths=[1]), "its own lengths"),
        (lambda layer, x: layer.step(x), r"\[batch, 3\], not \[7, 4, 3\]"),
        (lambda layer, x: Recurrent("lstm", 3, 5.0), "hidden_size must be a whole number"),
        (lambda layer, x: layer_of(lambda self, w, x, s: {"h": s.h.add_(w.h(x))}), "changes s.h in place"),
        (lambda layer, x: layer_of(lambda self, w, x, s: setattr(self, "t", 1)), "sets self.t"),
        (lambda layer, x: layer_of(lambda self, w, x, s: {"h": s.c}), "reads s.c"),
        (lambda layer, x: layer_of(lambda self, w, x, s: self.training), "in s.training"),
        (lambda layer, x: layer_of(lambda self, w, x, s: w.h([x, s.h])), "w.h takes tensors"),
        (lambda layer, x: layer_of(lambda self, w, x, s: {"h": s.h * w["width"]}), "another name"),
        (lambda layer, x: layer_of(Forgetful.step, states="hidden"), "with its comma"),
        (lambda layer, x: layer_of(Forgetful.step, norms=[nn.LayerNorm(5)]), "nn.ModuleList"),
    ],
)
def test_mistakes_are_named(mistake, message, x):
    with pytest.raises(UserError, match=message):
        mistake(Recurrent("lstm", 3, 5), x)
