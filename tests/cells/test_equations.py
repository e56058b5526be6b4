"""The reference loop against finite differences, published counts and the identities between the cells."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from nn.compiler.agreement import VARIANTS as FUSED
from nn.compiler.agreement import as_tuple
from torch.testing import assert_close

from lstmlab import Recurrent, UserError
from lstmlab.cells import (
    CIFG,
    GRU,
    LSTM,
    LSTM1997,
    MLSTM,
    NFG,
    RNN,
    SLSTM,
    Clockwork,
    MinGRU,
    MinLSTM,
    Mogrifier,
    Zoneout,
)
from lstmlab.cells.catalog import CELLS

VARIANTS = FUSED | {"mlstm": MLSTM(heads=3)}
INPUTS, WIDTH = 2, 6
OPEN, SHUT = 1e3, -1e3


@pytest.fixture(autouse=True)
def x():
    torch.manual_seed(0)
    return torch.randn(9, 3, INPUTS, dtype=torch.float64)


def make(cell, inputs=INPUTS, width=WIDTH, **options):
    return Recurrent(cell, inputs, width, backend="reference", **options).double().eval()


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assign(network, weights, layer=0):
    with torch.no_grad():
        for name, parameter in network.layers[layer].named_parameters():
            if name in weights:
                parameter[:] = weights[name]
    return network


@pytest.mark.parametrize("name", VARIANTS)
def test_gradients_match_finite_differences_unless_truncated(name, x):
    layer = make(VARIANTS[name], width=3, num_layers=2)
    names = [name for name, _ in layer.named_parameters()]

    def run(x, *parameters):
        output, state = torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)
        return output, *as_tuple(state)

    exact = torch.autograd.gradcheck(
        run, (x[:4].requires_grad_(), *layer.parameters()), fast_mode=True, raise_exception=False
    )
    assert exact != getattr(layer.cell, "truncated", False)


@pytest.mark.parametrize("name", VARIANTS)
def test_no_parameter_is_unused(name, x):
    layer = make(VARIANTS[name], num_layers=2)
    output, state = layer(x)
    sum(result.square().sum() for result in (output, *as_tuple(state))).backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("inputs", "blocks", "options", "read_out", "published"),
    [
        (7, 4, {"block_size": 1, "cell_bias": False}, 7 * 4, 264),
        (7, 3, {"block_size": 2, "cell_bias": False}, 7 * 6, 276),
        (2, 2, {"block_size": 2}, 4 + 1, 93),
        (8, 2, {"block_size": 2}, 4 * (4 + 1), 156),
        (8, 3, {"block_size": 2}, 8 * (6 + 1), 308),
        (7, 4, {"block_size": 2, "cell_bias": False, "forget_gate": True, "gate_recurrence": False}, 7 * 16, 424),
        (1, 1, {"block_size": 1, "forget_gate": True, "peepholes": True, "gate_recurrence": False}, 2, 17),
    ],
)
def test_published_weight_counts(inputs, blocks, options, read_out, published):
    assert count(make(LSTM1997(**options), inputs, blocks * options["block_size"])) + read_out == published


def test_the_1997_cell_follows_the_paper_block_by_block(x):
    layer = make(LSTM1997(block_size=3))
    p, (h, c), (i, o) = layer.layers[0], x.new_zeros(2, 3, 6), x.new_zeros(2, 3, 2)
    for x_t in x:
        u = torch.cat([x_t, h, i, o], dim=1)
        i, o = (torch.sigmoid(u @ W.view(-1, 2) + b) for W, b in [(p.W_i, p.b_i), (p.W_o, p.b_o)])
        c = c + i.repeat_interleave(3, 1) * (4 * torch.sigmoid(u @ p.W_z.view(-1, 6) + p.b_z) - 2)
        h = o.repeat_interleave(3, 1) * (2 * torch.sigmoid(c) - 1)
    assert_close(layer(x)[0][-1], h)


def test_the_truncated_gradient_travels_along_the_cell_state_unchanged(x):
    layer = make(LSTM1997(truncated=True))
    h, c, i, o = state = tuple(torch.rand(1, 3, WIDTH, dtype=x.dtype, requires_grad=True) for _ in range(4))
    layer(x, state)[1][1].sum().backward()
    assert (h.grad, i.grad, o.grad) == (None, None, None)
    assert (c.grad == 1).all()


def test_the_carousel_is_a_running_sum(x):
    layer = make("cec")
    assert_close(layer(x)[0], (x @ layer.layers[0].W_c + layer.layers[0].b_c).cumsum(0))


def test_the_output_peephole_reads_the_new_state_and_the_others_the_old(x):
    p = (layer := make("peephole")).layers[0]
    values = {name: value[0] for name, value in layer.inspect(x).items()}
    u = torch.cat([x[5], values["h"][4]], dim=1)
    for gate, c in [("i", values["c"][4]), ("f", values["c"][4]), ("o", values["c"][5])]:
        W, b, peephole = (getattr(p, f"{kind}_{gate}") for kind in "Wbp")
        assert_close(values[gate][5], torch.sigmoid(u @ W + b + peephole * c))


@pytest.mark.parametrize(
    ("variant", "base", "change"),
    [
        ("lstm", "peephole", lambda w: {"p_i": 0, "p_f": 0, "p_o": 0}),
        ("nig", "peephole", lambda w: {"b_i": OPEN}),
        ("nfg", "peephole", lambda w: {"b_f": OPEN}),
        ("nog", "peephole", lambda w: {"b_o": OPEN}),
        ("cifg", "peephole", lambda w: {f"{kind}_f": -w[f"{kind}_i"] for kind in "Wbp"}),
        ("coupled", "lstm", lambda w: {f"{kind}_i": -w[f"{kind}_f"] for kind in "Wb"}),
        ("peephole", "depth_gated", lambda w: {"b_d": SHUT}),
        ("peephole", "fgr", lambda w: {f"W_{q}": torch.cat([w[f"W_{q}"], torch.zeros(18, 6)]) for q in "ifo"}),
        (Clockwork(modules=1), "rnn", lambda w: {}),
        ("lstm", Zoneout(hidden=0, cell=0), lambda w: {}),
        ("lstm", Mogrifier(rounds=2), lambda w: {"W_q1": 0, "W_r2": 0}),
    ],
)
def test_one_cell_is_a_special_case_of_another(variant, base, change, x):
    special, general = make(variant, num_layers=2), make(base, num_layers=2)
    for index, layer in enumerate(special.layers):
        assign(general, layer.weights() | change(layer.weights()), index)
    assert_close(general(x)[0], special(x)[0])


def test_the_odyssey_cells_without_a_squasher(x):
    niaf, noaf = make("niaf"), make("noaf").inspect(x)
    assert_close(niaf.inspect(x)["z"][0, 0], x[0] @ niaf.layers[0].W_z[:INPUTS] + niaf.layers[0].b_z)
    assert_close(noaf["h"], noaf["o"] * noaf["c"])


def test_full_gate_recurrence_adds_nine_matrices():
    assert count(make("fgr")) - count(make("peephole")) == 9 * WIDTH**2


def test_chos_gru_resets_before_the_product(x):
    p = (layer := make("gru_cho")).layers[0]
    v = {name: value[0] for name, value in layer.inspect(x).items()}
    n = torch.tanh(x[5] @ p.W_n[:INPUTS] + (v["r"][5] * v["h"][4]) @ p.W_n[INPUTS:] + p.b_n)
    assert_close(v["h"][5], v["z"][5] * v["h"][4] + (1 - v["z"][5]) * n)


def test_an_open_depth_gate_passes_the_lower_cell_state_of_the_same_step(x):
    layer = assign(make("depth_gated", num_layers=2, bidirectional=True), {"b_d": OPEN, "b_f": SHUT, "b_i": SHUT}, 3)
    c = layer.inspect(x)["c"]
    assert_close(c[3], c[1])


def test_clockwork_modules_tick_at_their_periods_and_slow_ones_feed_fast_ones(x):
    layer = make(Clockwork(modules=3))
    h = layer(x)[0]
    changed = h.diff(dim=0, prepend=0 * h[:1])[:, 0] != 0
    assert torch.equal(changed, torch.arange(9)[:, None] % torch.tensor([1, 1, 2, 2, 4, 4]) == 0)
    assert count(layer) == 2**2 * 3 * 4 // 2 + (INPUTS + 1) * WIDTH
    state = torch.zeros(1, 3, WIDTH, dtype=x.dtype, requires_grad=True)
    layer(x, (state, 0 * state.detach()))[0][..., 4:].sum().backward()
    assert not state.grad[..., :4].any()


def test_the_stabilised_slstm_equals_the_plain_one(x):
    layer = make(SLSTM(heads=2))
    w, (h, c, n) = layer.layers[0].weights(), x.new_zeros(3, 3, WIDTH)
    for x_t in x:
        i, f, z, o = (torch.cat([x_t, h], dim=1) @ w[f"W_{q}"] + w[f"b_{q}"] for q in "ifzo")
        c, n = f.sigmoid() * c + i.exp() * z.tanh(), f.sigmoid() * n + i.exp()
        h = o.sigmoid() * c / n
    assert_close(layer(x)[0][-1], h)
    assert not w["W_i"][INPUTS:][:3, 3:].any()
    assert (layer.inspect(1e4 * x)["n"] >= 1).all()


def test_the_mlstm_equals_its_parallel_form(x):
    """Attention without a softmax, in which the gates weigh each earlier step."""
    w = (layer := make(MLSTM(heads=2))).layers[0].weights()
    q, k, v, i, f, o = (x @ w[f"W_{name}"] + w[f"b_{name}"] for name in "qkvifo")
    q, k, v = (a.view(9, 3, 2, 3) for a in (q, k / 3**0.5, v))
    kept = f.sigmoid().log().cumsum(0)
    gates = (kept[:, None] - kept + i).exp() * torch.ones(9, 9).tril()[..., None, None]  # [now, then, batch, head]
    scores = torch.einsum("tbhd,sbhd->tsbh", q, k) * gates
    read = torch.einsum("tsbh,sbhd->tbhd", scores, v) / scores.sum(1).abs().clamp(min=1)[..., None]
    assert_close(layer(x)[0], o.sigmoid() * read.flatten(2))


def test_layer_norm_makes_the_scale_of_the_matrices_irrelevant(x):
    layer = make("layer_norm_lstm")
    assert (layer.layers[0].g_f == 1).all() and not layer.layers[0].b_f.any()
    outputs = []
    for _ in range(2):
        outputs.append(assign(layer, {f"W_{q}": 1e3 * getattr(layer.layers[0], f"W_{q}") for q in "ifzo"})(x)[0])
    assert_close(*outputs, rtol=0, atol=1e-6)


def test_zoneout_keeps_its_share_of_units_in_training_and_their_mean_in_evaluation(x):
    layer, state = make(Zoneout(hidden=0.2, cell=0.6)), torch.rand(2, 1, 1, WIDTH, dtype=x.dtype)
    mean = layer(x[:1, :1], tuple(state))[1]
    drawn = layer.train()(x[:1, :1].expand(1, 4000, -1), tuple(state.expand(2, 1, 4000, -1)))[1]
    assert [(new == old).double().mean() for new, old in zip(drawn, state, strict=True)] == pytest.approx(
        [0.2, 0.6], abs=0.01
    )
    assert_close(torch.stack(drawn).mean(2, keepdim=True), torch.stack(mean), rtol=0, atol=0.02)


def test_the_mogrifier_gates_its_input_and_then_its_state(x):
    p, (h, c) = (layer := make(Mogrifier(rounds=2))).layers[0], torch.rand(2, 3, WIDTH, dtype=x.dtype)
    gated = 2 * torch.sigmoid(h @ p.W_q1) * x[0]
    expected = assign(make("lstm"), p.weights())(gated[None], ((2 * torch.sigmoid(gated @ p.W_r2) * h)[None], c[None]))
    assert_close(layer(x[:1], (h[None], c[None])), expected)


@pytest.mark.parametrize("cell", [MinGRU(positive=True), MinLSTM(positive=True)])
def test_the_minimal_cells_equal_their_parallel_form(cell, x):
    w = (layer := make(cell)).layers[0].weights()
    a = {name[2:]: x @ w[name] + w[f"b_{name[2:]}"] for name in w if name.startswith("W_")}
    written = a["z"].sigmoid() if "z" in a else a["i"].sigmoid() / (a["f"].sigmoid() + a["i"].sigmoid())
    n = torch.where(a["n"] >= 0, a["n"] + 0.5, a["n"].sigmoid())
    log_kept = (1 - written).log().cumsum(0)
    assert_close(layer(x)[0], (log_kept + ((written * n).log() - log_kept).logcumsumexp(0)).exp())


@pytest.mark.parametrize(
    ("kind", "bias", "sign"), [(LSTM, "b_f", 1), (GRU, "b_z", 1), (CIFG, "b_i", -1), (MinGRU, "b_z", -1)]
)
def test_forget_bias_and_chrono_lengthen_memory(kind, bias, sign):
    assert (getattr(make(kind(forget_bias=2)).layers[0], bias) == 2 * sign).all()
    spans = 1 / (1 - torch.sigmoid(sign * getattr(make(kind(chrono=100), width=400).layers[0], bias)))
    assert 2 <= spans.min() < 5
    assert 95 < spans.max() <= 100
    assert 45 < spans.mean() < 57


def test_chrono_shuts_the_input_gate_as_far_as_it_opens_the_forget_gate():
    layer = make(LSTM(chrono=50)).layers[0]
    assert torch.equal(layer.b_i, -layer.b_f)


def test_block_biases_step_from_block_to_block():
    assert make(LSTM1997(block_size=3, block_bias={"i": -3})).layers[0].b_i.tolist() == [-3, -6]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda: "peepole", "Did you mean 'peephole'"),
        (lambda: torch.nn.LSTMCell, "not a cell"),
        (lambda: RNN("gelu"), "Unknown activation"),
        (lambda: LSTM(forget_bias=1, chrono=9), "only one"),
        (lambda: LSTM(chrono=1), "at least 2"),
        (lambda: NFG(forget_bias=1), "no bias b_f"),
        (lambda: LSTM1997(block_size=4), "blocks of 4"),
        (lambda: LSTM1997(block_size=2, peepholes=True), "blocks of one"),
        (lambda: LSTM1997(block_bias={"f": 1}), "Unknown gate"),
        (lambda: SLSTM(heads=4), "4 heads"),
        (lambda: MLSTM(heads=4), "4 heads"),
        (lambda: Zoneout(cell=2), "between 0 and 1"),
        (lambda: Clockwork(modules=0), "1 to 24"),
    ],
)
def test_mistakes_are_named(cell, message):
    with pytest.raises(UserError, match=message):
        make(cell())


def test_the_catalog_needs_no_torch():
    script = (
        "import sys; from lstmlab.cells.catalog import CELLS; assert len(CELLS) == 24 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manual_lists_every_cell():
    page = (Path(__file__).parents[2] / "docs/cells.md").read_text(encoding="utf-8")
    assert all(f"| `{name}` | `{entry.class_name}` |" in page for name, entry in CELLS.items())
