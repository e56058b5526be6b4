"""What only a real GPU can show. `make gpu-check` runs it beside the conformance suite."""

import pytest
import torch
from nn.compiler.agreement import OUTPUT_TOLERANCE, assert_agrees, assert_close, results_and_gradients

from lstmlab import Recurrent

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("width", [50, 256, 301])
@pytest.mark.parametrize("cell", ["peephole", "gru_cho"])
def test_a_full_card_gives_the_right_answer_and_repeats_it_exactly(cell, width):
    """A race would show here, with many programs and many steps."""
    layer, x = Recurrent(cell, 8, width, backend="fused").cuda(), torch.randn(100, 601, 8).cuda()
    assert_agrees(layer, x)
    torch.testing.assert_close(results_and_gradients(layer, x), results_and_gradients(layer, x), rtol=0, atol=0)


def test_the_current_stream_is_used():
    layer, x = Recurrent("peephole", 8, 64, backend="fused").cuda(), torch.randn(50, 16, 8).cuda()
    expected = layer(x)[0]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on another stream would start before its input is ready
        assert_close([layer(x.clone())[0]], [expected], OUTPUT_TOLERANCE)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one():
    assert_agrees(Recurrent("peephole", 8, 64, backend="fused").to("cuda:1"), torch.randn(9, 5, 8).to("cuda:1"))


@pytest.mark.parametrize("width", [50, 128, 320])
def test_tf32_is_close(tf32, width):
    layer, x = Recurrent("peephole", 8, width, backend="fused").cuda(), torch.randn(20, 7, 8).cuda()
    results, gradients = results_and_gradients(layer, x)
    expected = results_and_gradients(layer.cpu(), x.cpu())
    assert_close([*results, *gradients], [*expected[0], *expected[1]], 1e-2)
