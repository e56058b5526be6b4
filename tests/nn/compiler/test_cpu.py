"""The CPU emitter: vector widths, threads, forks, memory and the cache on disk."""

import multiprocessing
import os
import platform
import random
import subprocess
import sys
from itertools import chain

import pytest
import torch
from llvmlite import binding
from nn.compiler.agreement import (
    GRADIENT_TOLERANCE,
    OUTPUT_TOLERANCE,
    assert_agrees,
    assert_close,
    results_and_gradients,
    with_backend,
)
from torch.utils.checkpoint import checkpoint

from lstmlab import Recurrent
from lstmlab.cells import contract
from lstmlab.nn.compiler import guards
from lstmlab.nn.compiler.cpu import build, kernels
from lstmlab.nn.compiler.cpu.code import Target


@pytest.fixture
def restart(monkeypatch):
    """Forgets what this process has loaded."""

    def forget():
        monkeypatch.setattr(guards, "_variants", {})
        monkeypatch.setattr(build, "_engines", {})
        build.host_target.cache_clear()

    yield forget
    build.host_target.cache_clear()


@pytest.fixture
def compilations(monkeypatch):
    sources, compile_source = [], build.compile_source
    monkeypatch.setattr(build, "compile_source", lambda *arguments: sources.append(1) or compile_source(*arguments))
    return sources


def check_a_few_cells():
    for cell in ["gru_cho", "layer_norm_lstm"]:
        for steps, batch, width in [(5, 11, 27), (1, 2, 40), (3, 1, 3)]:
            assert_agrees(Recurrent(cell, 6, width, backend="fused"), torch.randn(steps, batch, 6))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize(("cpu", "features", "lanes"), [("haswell", "+avx2,+fma", 8), ("generic", "", 4)])
def test_narrower_x86_vectors(restart, monkeypatch, cpu, features, lanes):
    monkeypatch.setenv("NUMBA_CPU_NAME", cpu)
    monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    restart()
    assert build.host_target().lanes == lanes
    check_a_few_cells()


def test_the_lanes_and_registers_of_neon(restart, monkeypatch):
    restart()
    target = build.host_target()._replace(lanes=4, registers=32)
    with monkeypatch.context() as patch:
        patch.setattr(build, "host_target", lambda: target)
        check_a_few_cells()


def test_it_compiles_for_arm(restart):
    restart()
    Recurrent("peephole", 2, 2).source()
    ((variant,),) = guards._variants.values()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    arm = Target("aarch64-unknown-linux-gnu", "generic", "+neon", lanes=4, registers=32)
    for part in (None, variant.kernels.program):
        machine_code = build.compile_source(arm, build.llvm_source(arm, part))
        assert machine_code[18:20] == (183).to_bytes(2, "little")  # ELF's number for AArch64


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    ("cell", "steps", "batch", "width"),
    [
        ("peephole", 9, 37, 70),
        ("gru_cho", 7, 300, 20),
        ("depth_gated", 20, 9, 33),
        ("lstm", 9, 2, 250),
        ("lstm", 1, 1, 336),
    ],
)
def test_threads_give_the_right_answer_and_repeat_it_exactly(set_threads, count, cell, steps, batch, width):
    layer, x = Recurrent(cell, 17, width, num_layers=2, backend="fused"), torch.randn(steps, batch, 17)
    set_threads(1)  # the reference loop's many small operations crawl when threads outnumber free cores
    expected = results_and_gradients(with_backend(layer, "reference"), x)
    set_threads(count)
    found = results_and_gradients(layer, x)
    torch.testing.assert_close(found, results_and_gradients(layer, x), rtol=0, atol=0)
    set_threads(1)
    assert_close(found[0], expected[0], OUTPUT_TOLERANCE)
    assert_close(found[1], expected[1], GRADIENT_TOLERANCE)


@pytest.mark.parametrize(("first", "then"), [(1, 2), (2, 1)])
def test_the_thread_count_may_change_before_the_backward_pass(set_threads, first, then):
    layer, x = Recurrent("lstm", 8, 64, backend="fused"), torch.randn(20, 32, 8, requires_grad=True)
    set_threads(first)
    losses = layer(x)[0].sum(), checkpoint(layer, x, use_reentrant=False)[0].sum()
    set_threads(then)
    expected = torch.autograd.grad(with_backend(layer, "reference")(x)[0].sum(), x)
    for loss in losses:
        assert_close(torch.autograd.grad(loss, x), expected, 1e-4)


def rounded(tensor):
    return tensor.bfloat16().to(tensor.dtype)


class RoundedProduct(torch.autograd.Function):
    """A matrix product whose operands are rounded to bfloat16, in both passes."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(rounded(a), rounded(b))
        return rounded(a) @ rounded(b)

    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return rounded(g) @ b.T, a.T @ rounded(g)


@pytest.mark.skipif("+avx512bf16" not in build.host_target().features, reason="needs bfloat16 dot products")
@pytest.mark.parametrize("cell", ["lstm", "gru_cho"])
@pytest.mark.parametrize(("steps", "batch", "inputs", "width"), [(1, 1, 1, 1), (5, 7, 3, 33), (3, 70, 37, 64)])
def test_bfloat16_autocast_rounds_the_products_operands_and_nothing_else(
    monkeypatch, cell, steps, batch, inputs, width
):
    layer, x = Recurrent(cell, inputs, width, backend="fused"), torch.randn(steps, batch, inputs)
    exact = results_and_gradients(layer, x)
    with torch.autocast("cpu", torch.bfloat16):
        results, gradients = results_and_gradients(layer, x)
    monkeypatch.setattr(contract, "affine", lambda xs, ws, b, _: RoundedProduct.apply(torch.cat(xs, 1), ws[0]) + b)
    expected = results_and_gradients(with_backend(layer, "reference"), x)
    for ours, theirs, unrounded in zip([*results, *gradients], chain(*expected), chain(*exact), strict=True):
        assert ours.dtype == torch.float32
        # A rare value falls to the other side of a rounding, so the typical error is what tells.
        assert (ours - theirs).abs().mean() <= 0.1 * (unrounded - theirs).abs().mean() + 1e-7


@pytest.mark.parametrize("spent", [0, 1, 623, 624])
@pytest.mark.parametrize("count", [1, 624, 625, 100_003])
def test_the_vectorised_generator_continues_torchs_stream(monkeypatch, spent, count):
    monkeypatch.setattr(kernels, "FEW_DRAWS", 0)
    layer, x = Recurrent("cec", 1, 1), torch.zeros(1, 1, 1)
    ours = guards.kernels_for(layer.layers[0].make_step(("c",)), layer.layers[0].weights(), {"x": x}, [x[0]], False)
    streams = []
    for draw in (lambda: ours.uniform(count, x.device), lambda: torch.rand(count)):
        torch.manual_seed(3)
        streams.append(torch.cat([torch.rand(spent), draw(), torch.randn(3), torch.rand(700)]))
    assert torch.equal(*streams)


def test_without_openmp(set_threads, monkeypatch):
    set_threads(2)
    monkeypatch.setattr(kernels, "_openmp", lambda: (None, 0))
    assert_agrees(Recurrent("lstm", 8, 64, backend="fused"), torch.randn(20, 16, 8))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@torch.no_grad()
def test_a_forked_child_does_not_wait_for_its_parents_threads(set_threads):
    set_threads(2)
    layer, x = Recurrent("lstm", 8, 64, backend="fused"), torch.randn(20, 16, 8)
    expected = layer(x)[0].tolist()
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(layer(x)[0].tolist() != expected))
    child.start()
    child.join(300)
    child.kill()
    assert child.exitcode == 0


def test_a_long_sequence_keeps_its_gradients_accurate():
    layer, x = Recurrent("peephole", 2, 5, backend="fused"), torch.randn(1500, 3, 2)
    exact = results_and_gradients(with_backend(layer, "reference").double(), x.double())
    assert_close(results_and_gradients(layer, x)[1], exact[1], 1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is slow on subnormal numbers")
def test_vanishing_gradients_skip_the_subnormals_and_leave_the_callers_arithmetic_alone():
    layer, x = Recurrent("rnn", 2, 8, backend="fused"), torch.randn(600, 4, 2, requires_grad=True)
    layer(x)[1].sum().backward()
    assert 0 < x.grad[x.grad != 0].abs().min() < 1e-36
    assert not ((x.grad != 0) & (x.grad.abs() < torch.finfo().tiny)).any()
    assert torch.tensor(1e-30) * 1e-10 > 0


def test_inference_keeps_no_tape(monkeypatch):
    layer = Recurrent("lstm", 3, 8, backend="fused")
    monkeypatch.setattr(kernels, "recycled", lambda floats: pytest.fail("asked for a tape"))
    with torch.no_grad():
        layer(torch.randn(9, 2, 3))
    assert not layer.requires_grad_(False)(torch.randn(9, 2, 3))[0].requires_grad


def test_a_tape_is_reused_only_after_autograd_lets_go(monkeypatch):
    monkeypatch.setattr(kernels, "SMALL_BUFFER", 0)
    layer, x = Recurrent("lstm", 3, 8, backend="fused"), torch.randn(9, 2, 3, requires_grad=True)
    loss = layer(x)[0].sum()
    first = torch.autograd.grad(loss, x, retain_graph=True)
    layer(2 * x)[0].sum().backward()
    assert torch.equal(torch.autograd.grad(loss, x)[0], first[0])
    kernels.recycled(100_000).fill_(7)
    assert (kernels.recycled(100_000) == 7).all()


def test_new_sizes_compile_nothing(compilations):
    Recurrent("gru", 2, 3)(torch.randn(2, 2, 2))
    compilations.clear()
    Recurrent("gru", 9, 70, num_layers=3, bidirectional=True)(torch.randn(7, 30, 9))[0].sum().backward()
    assert not compilations


def test_the_cache_is_used_and_mends_itself(restart, compilations, monkeypatch, tmp_path):
    def compiled_after_restart():
        restart()
        compilations.clear()
        assert_agrees(Recurrent("cec", 2, 3, backend="fused"), torch.randn(2, 2, 2))
        return len(compilations)

    monkeypatch.setenv("LSTMLAB_CACHE", str(tmp_path))
    assert (compiled_after_restart(), compiled_after_restart()) == (2, 0)
    for file in (tmp_path / "kernels").iterdir():
        file.write_bytes(file.read_bytes()[:1000])
    assert (compiled_after_restart(), compiled_after_restart()) == (2, 0)
    monkeypatch.setenv("LSTMLAB_CACHE", str(file / "no folder can be made here"))
    assert compiled_after_restart() == 2


def test_processes_share_a_cold_cache_and_import_nothing_slow(tmp_path):
    script = (
        "import sys, torch, lstmlab; before = set(sys.modules);"
        "lstmlab.Recurrent('cec', 2, 3, backend='fused')(torch.ones(2, 2, 2))[0].sum().backward();"
        "sys.exit(sorted({'sympy', 'torch._dynamo', 'pytorch_lightning'} & set(sys.modules) - before) or 0)"
    )
    environment = os.environ | {"LSTMLAB_CACHE": str(tmp_path)}
    processes = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list((tmp_path / "kernels").iterdir())) == 2


@pytest.mark.parametrize("cell", ["gru_cho", "depth_gated", "mingru", "mogrifier", "zoneout"])
def test_kernels_stay_inside_their_memory_and_assume_nothing_of_it(set_threads, monkeypatch, cell):
    buffers, margin = [], 4096

    def poisoned(floats):
        buffers.append(torch.full([floats + 2 * margin], torch.nan))
        buffers[-1][:margin] = buffers[-1][-margin:] = 7
        return buffers[-1][margin:-margin]

    monkeypatch.setattr(kernels, "recycled", poisoned)
    monkeypatch.setattr(kernels, "scratch", lambda floats: poisoned(floats).data_ptr())
    draw = random.Random(cell)
    for _ in range(8):
        set_threads(draw.randint(1, 3))
        inputs, width = draw.randint(1, 40), draw.choice([1, 16, 64, draw.randint(2, 70)])
        x = torch.randn(draw.choice([1, 2, 17]), draw.choice([1, draw.randint(2, 20), 131]), inputs)
        assert_agrees(Recurrent(cell, inputs, width, num_layers=2, backend="fused"), x)
        assert all((buffer[:margin] == 7).all() and (buffer[-margin:] == 7).all() for buffer in buffers)
        buffers.clear()
