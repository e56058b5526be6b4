"""lstmlab.nn.LSTM, GRU and RNN against torch's, and `accelerate`."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import lstmlab
from lstmlab.nn import dropin

pytestmark = pytest.mark.filterwarnings("error:.*reference loop", "ignore:LSTM with projections")

KINDS = [("LSTM", {}), ("LSTM", {"proj_size": 4}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]
DEEP = {"num_layers": 3, "bidirectional": True, "batch_first": True, "dropout": 0.3}


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(7, 4, 3, requires_grad=True)


@pytest.fixture
def scans(monkeypatch):
    made, scan = [], dropin.scan
    monkeypatch.setattr(dropin, "scan", lambda *arguments: made.append(1) or scan(*arguments))
    return made


def pair(kind, width=19, **options):
    """Ours and torch's, from the same seed."""
    return [(torch.manual_seed(0), getattr(home, kind)(3, width, **options))[1] for home in (lstmlab.nn, nn)]


def outcome(layer, x, *arguments):
    torch.manual_seed(1)
    results = layer(*arguments)
    loss = sum(leaf.sin().sum() for leaf in tree_leaves(results) if leaf is not None and leaf.is_floating_point())
    return results, torch.autograd.grad(loss, [x, *layer.parameters()], retain_graph=True)


@pytest.mark.parametrize("options", [{}, DEEP, {"bias": False, "num_layers": 2}])
@pytest.mark.parametrize(("kind", "own"), KINDS)
def test_it_is_torchs_layer(kind, own, options, x, scans):
    ours, theirs = pair(kind, **own, **options)
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    packed = pack_sequence([x[:length, index] for index, length in enumerate([2, 7, 1, 5])], enforce_sorted=False)
    for input in (x, x[0], packed):
        with torch.no_grad():
            _, state = theirs(input)
        for arguments in [(input,), (input, state)]:
            scans.clear()
            assert_close(outcome(ours, x, *arguments), outcome(theirs, x, *arguments), rtol=1e-4, atol=1e-4)
            assert scans


@pytest.mark.parametrize(("kind", "own"), KINDS[:3])
def test_under_bfloat16_autocast_it_is_close(kind, own, x):
    ours, theirs = pair(kind, **own, num_layers=2)
    with torch.autocast("cpu", torch.bfloat16):
        found = outcome(ours, x, x.bfloat16())
    for rounded, exact in zip(tree_leaves(found), tree_leaves(outcome(theirs, x, x)), strict=True):
        assert (rounded - exact).abs().max() < 0.02 * exact.abs().max()


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "change",
    [
        partial(parametrizations.weight_norm, name="weight_hh_l0"),
        partial(nn.utils.weight_norm, name="weight_hh_l0"),
        partial(prune.l1_unstructured, name="weight_hh_l0", amount=0.5),
    ],
)
def test_a_changed_weight_works_before_and_after_accelerate(change, x, scans):
    (ours, theirs), (_, later) = pair("LSTM"), pair("LSTM")
    for layer in (ours, theirs, later):
        change(layer)
    for layer in (ours, lstmlab.accelerate(later)):
        assert_close(outcome(layer, x, x), outcome(theirs, x, x), rtol=1e-4, atol=1e-4)
    assert len(scans) == 2
    if parametrize.is_parametrized(later):
        assert type(parametrize.remove_parametrizations(later, "weight_hh_l0")) is lstmlab.nn.LSTM


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.head = nn.LSTM(3, 8, 2, dropout=0.2), nn.GRU(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.decoder(self.encoder(x)[0])[0])


def test_an_accelerated_model_keeps_its_parameters_and_its_loss_curve(x, scans):
    def curve(model, prepare):
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.3), []
        assert prepare(model) is model
        torch.manual_seed(0)
        for _ in range(20):
            optimiser.zero_grad()
            losses.append((model(x) - x.detach().cumsum(0)).square().mean())
            losses[-1].backward()
            optimiser.step()
        return losses

    model = Tagger()
    plain = curve(copy.deepcopy(model), lambda model: model)
    assert_close(curve(model, lstmlab.accelerate), plain)
    assert len(scans) == 3 * 20 and plain[-1] < 0.9 * plain[0]
    assert type(pickle.loads(pickle.dumps(model)).decoder) is lstmlab.nn.GRU


@pytest.mark.filterwarnings("ignore:.*(jit|_flat_weights)")
@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.compile(model, backend="eager"),
        lambda model, x: torch._dynamo.config.patch(allow_rnn=True)(
            torch.compile(model, backend="eager", fullgraph=True)
        ),
        lambda model, x: torch.export.export(model, (x,)).module(),
    ],
    ids=["compile", "whole graph", "export"],
)
def test_it_can_be_captured(capture, x):
    torch.compiler.reset()
    model = Tagger().eval()
    expected = model(x)
    assert_close(capture(lstmlab.accelerate(model), x.detach())(x.detach()), expected)


def test_what_the_kernels_lack_and_mistakes_go_to_torch(x, scans):
    ours, theirs = pair("LSTM")
    for arguments in [(x[..., :2],), (x, (torch.zeros(1, 3, 19),) * 2), (x.double(),), (x[None],)]:
        with pytest.raises((RuntimeError, ValueError)) as error:
            theirs(*arguments)
        with pytest.raises(error.type, match=str(error.value)[:5]):
            ours(*arguments)
    assert_close(ours.double()(x.double()), theirs.double()(x.double()), rtol=0, atol=0)
    assert not scans


def test_accelerate_says_what_it_left():
    with pytest.warns(UserWarning, match="Mine is left"):
        lstmlab.accelerate(type("Mine", (nn.LSTM,), {})(2, 2))
    with pytest.warns(UserWarning, match="holds no"):
        lstmlab.accelerate(nn.LSTMCell(2, 2))
    with pytest.raises(lstmlab.UserError, match="not dict"):
        lstmlab.accelerate({})
