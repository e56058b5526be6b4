"""The CUDA kernels without a GPU: the conformance suite in Triton's interpreter, at sizes that it can afford."""

import sys
from functools import partial

import pytest
import torch
from nn.compiler import test_conformance as suite
from nn.compiler import test_random_steps as random_steps
from nn.compiler.agreement import SAMPLE, VARIANTS, assert_agrees, reached_state

from lstmlab import Recurrent, UserError, nn
from lstmlab.nn.compiler import guards
from lstmlab.nn.compiler.gpu import kernels, source

pytest.importorskip("triton")


def fused(variant):
    return partial(Recurrent, VARIANTS[variant], backend="fused")


@pytest.fixture
def a_launch_a_step(monkeypatch):
    """Makes 9 units a wide layer, of two tiles."""
    monkeypatch.setattr(kernels, "WIDEST_IN_ONE_LAUNCH", 8)
    monkeypatch.setattr(kernels, "WIDE", kernels.Tile(4, 8, 16))


@pytest.mark.parametrize("variant", SAMPLE)
def test_lengths_and_extremes_in_one_launch(interpreter, variant):
    layer = fused(variant)(2, 3, bidirectional=True)
    assert_agrees(layer, torch.randn(3, 3, 2), reached_state(layer, 3), lengths=[3, 0, 2])
    suite.test_extreme_inputs(fused(variant), interpreter, scale=1e20)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_cell_in_a_launch_a_step(interpreter, a_launch_a_step, variant):
    layer = fused(variant)(2, 9)
    assert_agrees(layer, torch.randn(2, 3, 2), reached_state(layer, 3))


@pytest.mark.parametrize(("width", "launches"), [(256, 1), (257, 4)])
def test_the_widest_layer_in_one_launch_and_the_next(interpreter, width, launches):
    layer, ran = fused("rnn")(3, width), []
    assert_agrees(layer, torch.randn(2, 5, 3))
    ((variant,),) = guards._variants.values()
    kernels.jit(*variant.kernels.forward_source[:2]).add_pre_run_hook(lambda *_: ran.append(1))
    layer(torch.randn(2, 1, 3))
    assert len(ran) == launches


def test_a_layer_that_reads_the_one_below(interpreter):
    suite.test_results_and_gradients_equal_the_reference(fused("depth_gated"), interpreter, 2, 1, 3, 5)


@pytest.mark.parametrize(
    "test",
    [
        suite.test_non_contiguous_tensors,
        suite.test_saturated_gates,
        suite.test_nan_spreads_forward_in_its_own_sequence_only,
        suite.test_inspected_values_and_their_gradients,
        suite.test_float16_autocast_changes_nothing,
    ],
)
def test_the_rest_of_the_suite_on_a_cell_of_two_sweeps(interpreter, test):
    test(fused("gru_cho"), interpreter)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_random_step(interpreter, seed):
    random_steps.test_a_random_step_equals_autograd(interpreter, seed)


@pytest.mark.parametrize("name", ["log", "roots", "where", "extremes", "steps"])
def test_the_operations_that_no_named_cell_uses(interpreter, name):
    random_steps.test_each_operation(interpreter, name)


@pytest.mark.parametrize("name", ["cumsum", "largest", "slices", "dropout"])
def test_operations_across_units(interpreter, a_launch_a_step, name):
    random_steps.test_each_operation_across_units(interpreter, name, width=11)


def test_transposed_matrices(interpreter):
    layer, x = nn.LSTM(3, 5, proj_size=2), torch.randn(3, 2, 3)
    results = [
        (y := f(x)[0], *torch.autograd.grad(y.square().sum(), layer.parameters()))
        for f in (layer, partial(torch.nn.LSTM.forward, layer))
    ]
    torch.testing.assert_close(*results)


def test_equal_gradients_share_no_memory(interpreter):
    random_steps.test_equal_gradients_share_no_memory(interpreter)


@pytest.mark.parametrize("function", [torch.sigmoid, torch.tanh, torch.log1p])
def test_functions_are_accurate_everywhere(interpreter, monkeypatch, function):
    monkeypatch.setattr(kernels, "WIDE", kernels.Tile(1, 8192, 16))
    random_steps.test_functions_are_accurate_everywhere(interpreter, function)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("tl.debug_barrier()", "pass", "no barrier between"),
        ("sequence + row < batch", "sequence + row <= batch", "out of bounds|no barrier between"),
        ("tl.program_id(0)", "(0 * tl.program_id(0))", "one program touches"),
    ],
)
def test_the_watch_finds_a_planted_fault(interpreter, monkeypatch, right, wrong, complaint):
    monkeypatch.setattr(source, "KERNEL", source.KERNEL.replace(right, wrong))
    with pytest.raises(Exception, match=complaint):
        fused("rnn")(2, 3)(torch.randn(2, 5, 2))


def test_auto_takes_the_kernels(gpu_emitter, interpreter):
    assert Recurrent("peephole", 2, 3)(torch.randn(4, 2, 2))[0].grad_fn.name() == "_ScanBackward"


def test_without_triton(gpu_emitter, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(UserError, match="triton, which is not installed"):
        fused("lstm")(2, 3)(torch.randn(4, 2, 2))
