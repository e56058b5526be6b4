"""What "auto" does on CUDA for the cells that cuDNN has. On the CPU the same torch functions run other code."""

import pytest
import torch
from nn.compiler import agreement
from nn.compiler import test_conformance as suite
from nn.compiler.agreement import VARIANTS, assert_agrees, assert_close, reached_state, with_backend
from torch.nn.utils.rnn import pack_sequence

from lstmlab import Recurrent, UserError
from lstmlab.cells import LSTM
from lstmlab.nn import cudnn, recurrent

pytestmark = pytest.mark.filterwarnings("error:RNN module weights")  # when they are not laid out as cuDNN keeps them


@pytest.fixture(autouse=True)
def calls(device, monkeypatch):
    made = []
    monkeypatch.setattr(cudnn, "DEVICE", device)
    if device == "cuda":  # cuDNN itself differs from the reference loop by more than our kernels may
        monkeypatch.setattr(agreement, "OUTPUT_TOLERANCE", 1e-4)
    monkeypatch.setattr(recurrent, "run_stack", lambda *arguments: made.append(1) or cudnn.run_stack(*arguments))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield made


@pytest.fixture(params=["lstm", "gru", "rnn", "rnn-relu"])
def make(request, device, calls):
    yield lambda *sizes, **options: Recurrent(VARIANTS[request.param], *sizes, **options).to(device)
    assert calls


@pytest.mark.parametrize("sizes", [(1, 1, 1, 3), (7, 5, 6, 6), (9, 2, 33, 4)])
def test_results_and_gradients_equal_the_reference(make, device, sizes):
    suite.test_results_and_gradients_equal_the_reference(make, device, *sizes)


@pytest.mark.parametrize(
    "test",
    [
        suite.test_variable_lengths_ignore_their_padding,
        suite.test_non_contiguous_tensors,
    ],
)
def test_the_conformance_suite(make, device, test):
    test(make, device)


def test_lengths_with_a_state_no_bias_and_no_training(make, device):
    layer = make(3, 5, num_layers=2, bias=False, dropout=0.5, bidirectional=True).eval()
    assert_agrees(layer, torch.randn(6, 4, 3, device=device), reached_state(layer, 4), lengths=[2, 5, 0, 4])


def test_a_single_sequence_and_a_packed_batch(make, device):
    layer, x = make(3, 5, num_layers=2), torch.randn(6, 3, device=device)
    assert_agrees(layer, x)
    packed = pack_sequence([x[:2], x], enforce_sorted=False)
    assert_close([layer(packed)[0].data], [with_backend(layer, "reference")(packed)[0].data], 1e-5)


def test_dropout_acts_in_training_even_without_gradients(make, device):
    layer, x = make(3, 32, num_layers=2, dropout=0.5), torch.randn(6, 2, 3, device=device)
    with torch.no_grad():
        assert not torch.equal(layer(x)[0], layer(x)[0])


def test_an_input_of_another_type_is_named(make, device):
    with pytest.raises(UserError, match="float64"):
        make(3, 5)(torch.randn(6, 2, 3, device=device).double())


def test_under_autocast_it_keeps_the_precision_of_its_weights(make, device):
    layer, x = make(3, 5), torch.randn(6, 2, 3, device=device).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        output, _ = layer(x)
    assert torch.equal(output, layer(x.float())[0])


def test_it_runs_inside_torch_compile(make, device):
    layer, x = make(3, 5), torch.randn(6, 2, 3, device=device)
    assert torch.equal(torch.compile(layer, backend="eager")(x)[0], layer(x)[0])


@pytest.mark.filterwarnings("ignore:.*reference loop")
def test_all_else_goes_to_the_scan(device, calls, monkeypatch):
    x = torch.randn(4, 2, 3, device=device)
    for cell in ["peephole", VARIANTS["rnn-sigmoid"], type("Changed", (LSTM,), {})]:
        Recurrent(cell, 3, 5).to(device)(x)
    layer = Recurrent("lstm", 3, 5).to(device)
    layer.inspect(x)
    layer(x[:, :0])
    with_backend(layer, "reference")(x)
    torch.func.grad(lambda x: layer(x)[0].sum())(x)
    monkeypatch.setattr(cudnn, "MOST_STEPS", 3)
    layer(x)
    assert not calls
