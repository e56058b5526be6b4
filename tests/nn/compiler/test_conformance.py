"""One suite for every cell and every back end."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from nn.compiler.agreement import (
    GRADIENT_TOLERANCE,
    OUTPUT_TOLERANCE,
    SAMPLE,
    VARIANTS,
    as_tuple,
    assert_agrees,
    assert_close,
    reached_state,
    results_and_gradients,
    with_backend,
)

from lstmlab import Recurrent
from lstmlab.cells import LayerNormLSTM


@pytest.fixture(params=SAMPLE)
def make(request, device):
    """In evaluation mode, where no cell draws random numbers."""
    layer = partial(Recurrent, VARIANTS[request.param], backend="fused", device=device)
    return lambda *sizes, **options: layer(*sizes, **options).eval()


@pytest.mark.parametrize("make", VARIANTS, indirect=True)
@pytest.mark.parametrize(
    ("steps", "batch", "inputs", "width"),
    [(1, 1, 2, 3), (1, 5, 7, 48), (9, 1, 33, 33), (7, 11, 5, 51), (3, 70, 2, 18)],
)
def test_results_and_gradients_equal_the_reference(make, device, steps, batch, inputs, width):
    layer = make(inputs, width, num_layers=2, bidirectional=True)
    x = torch.randn(steps, batch, inputs, device=device)
    assert_agrees(layer, x)
    assert_agrees(layer, x, reached_state(layer, batch))


@pytest.mark.parametrize("make", ["lstm", "mogrifier"], indirect=True)
@pytest.mark.parametrize(("inputs", "width"), [(1, 1), (1, 3)])
def test_a_width_of_one(make, device, inputs, width):
    assert_agrees(make(inputs, width), torch.randn(4, 3, inputs, device=device))


def test_variable_lengths_ignore_their_padding(make, device):
    layer, lengths = make(4, 9, num_layers=2, bidirectional=True), [6, 1, 0, 4]
    x = torch.randn(6, 4, 4, device=device)
    for index, length in enumerate(lengths):
        x[length:, index] = torch.nan
    assert_agrees(layer, x, lengths=lengths)
    (output, *final), gradients = results_and_gradients(layer, x, lengths=lengths)
    assert all(gradient.isfinite().all() for gradient in gradients)
    alone, alone_final = layer(x[:4, 3:])
    assert_close([output[:4, 3:], *(state[:, 3:] for state in final)], [alone, *as_tuple(alone_final)], 1e-5)
    assert not output[4:, 3].any()


def test_non_contiguous_tensors(make, device):
    layer = make(5, 6, batch_first=True)
    state = tuple(tensor.mT.contiguous().mT for tensor in reached_state(layer, 3))
    assert_agrees(layer, torch.randn(10, 14, 3, device=device).permute(2, 1, 0)[:, ::2, ::2], state)
    assert_agrees(layer, torch.randn(1, 1, 5, device=device).expand(3, 7, 5))


@pytest.mark.parametrize("make", VARIANTS, indirect=True)
@pytest.mark.parametrize("scale", [0, 1e-20, 1e4, 1e20])
def test_extreme_inputs(make, device, scale):
    """Only the first feature is huge and there is one step, so that rounding cannot flip a saturated gate."""
    layer, x = make(2, 6), torch.randn(1, 8, 2, device=device)
    if scale > 1e19 and isinstance(layer.cell, LayerNormLSTM):
        pytest.skip("the variance overflows float32, in torch too")
    x[..., 0] *= scale
    results, gradients = results_and_gradients(layer, x)
    expected, _ = results_and_gradients(with_backend(layer, "reference"), x)
    assert all(tensor.isfinite().all() for tensor in [*results, gradients[0]])
    for ours, theirs in zip(results, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


def test_saturated_gates(make, device):
    assert_agrees(make(3, 12), 30 * torch.randn(4, 6, 3, device=device))


def test_nan_spreads_forward_in_its_own_sequence_only(make, device):
    layer, x = make(3, 21), torch.randn(9, 4, 3, device=device)
    x[4, 2, 0] = torch.nan
    (output, *_), gradients = results_and_gradients(layer, x)
    assert torch.equal(output.isnan(), with_backend(layer, "reference")(x)[0].isnan())
    assert output[8, 2].isnan().all()
    assert output[:4].isfinite().all()
    assert output[:, [0, 1, 3]].isfinite().all()
    assert any(gradient.isnan().any() for gradient in gradients)


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_chunks_equal_the_whole(make, device, backend):
    layer, x = with_backend(make(3, 12, num_layers=2), backend), torch.randn(11, 2, 3, device=device)
    whole, final = layer(x)
    chunks, state = [], None
    for chunk in x.split([3, 1, 7]):
        output, state = layer(chunk, state)
        chunks.append(output)
    both = [torch.cat(chunks), *as_tuple(state)], [whole, *as_tuple(final)]
    assert_close(*both, OUTPUT_TOLERANCE)
    losses = (sum(result.square().sum() for result in results) for results in both)
    assert_close(*(torch.autograd.grad(loss, list(layer.parameters())) for loss in losses), GRADIENT_TOLERANCE)


def test_inspected_values_and_their_gradients(make, device):
    layer, x = make(3, 6), torch.randn(5, 2, 3, device=device, requires_grad=True)
    ours, theirs = layer.inspect(x), with_backend(layer, "reference").inspect(x)
    assert list(ours) == list(theirs)
    assert_close(ours.values(), theirs.values(), OUTPUT_TOLERANCE)
    gradients = (torch.autograd.grad(sum(v.square().sum() for v in values.values()), x) for values in (ours, theirs))
    assert_close(*gradients, GRADIENT_TOLERANCE)


def test_float16_autocast_changes_nothing(make, device):
    """Even with the backward pass inside autocast, recurrence keeps the precision of its weights."""
    layer, x = make(3, 6), torch.randn(3, 2, 3, device=device).half()
    expected = results_and_gradients(layer, x.float())
    with torch.autocast(device, torch.float16):
        results, gradients = results_and_gradients(layer, x)
    assert_close([*results, *gradients[1:]], [*expected[0], *expected[1][1:]], OUTPUT_TOLERANCE)


@pytest.mark.parametrize("width", [132, 261])
def test_wide_layers(make, device, width):
    """On CUDA the first takes two tiles in one launch, and the second a launch a step."""
    assert_agrees(make(2, width), torch.randn(3, 18, 2, device=device))


def test_calls_from_two_threads_agree(make, device):
    if "TRITON_INTERPRET" in os.environ:
        pytest.skip("Triton's interpreter takes one thread")
    layer = make(4, 33)
    batches = [torch.randn(30, batch, 4, device=device) for batch in (3, 8, 5, 16)]
    expected = [results_and_gradients(layer, x) for x in batches]
    with ThreadPoolExecutor(2) as pool:
        actual = list(pool.map(lambda x: results_and_gradients(layer, x), batches))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
