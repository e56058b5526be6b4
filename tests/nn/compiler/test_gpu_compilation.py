"""The CUDA kernels without a GPU: every launch goes through Triton as far as machine code, and stops there."""

import re
import subprocess
from itertools import cycle
from types import SimpleNamespace

import pytest
import torch

from lstmlab import Recurrent

triton = pytest.importorskip("triton")

# Between them they have every primitive and every kind of turn.
CELLS = ["peephole", "gru_cho", "slstm", "layer_norm_lstm", "zoneout", "mogrifier", "clockwork"]
SHARED_BYTES = 48 * 1024  # what every card gives a program; sm_80 allows 163 KB and sm_90 227 KB
SPILLED_BYTES = 64  # for a thread
# Each tile on each architecture.
TARGETS = [(80, 32), (90, 128), (80, 512), (90, 50), (80, 256), (90, 301), (80, 150)]


@pytest.fixture
def compiled(gpu_emitter, monkeypatch, tmp_path):
    """Gives the kernels that training a layer on each of some inputs compiles."""
    kernels, run = {}, triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = run(self, *arguments, warmup=True, **options)
        kernels[kernel.hash] = kernel

    def train(architecture, layer, *inputs):
        target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
        driver = SimpleNamespace(
            get_current_device=lambda: architecture, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        kernels.clear()
        for x in inputs:
            layer(x)[0].sum().backward()
        return list(kernels.values())

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return train


def spilled_bytes(kernel):
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", kernel.metadata_group[f"{kernel.name}.cubin"]]
    return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


@pytest.mark.parametrize(("cell", "architecture", "width"), [(c, *t) for c, t in zip(CELLS, cycle(TARGETS))])
def test_a_cell_compiles_within_the_limits(compiled, cell, architecture, width):
    kernels = compiled(architecture, Recurrent(cell, 4, width, backend="fused"), torch.randn(2, 3, 4))
    assert [kernel.name for kernel in kernels] == ["forward", "backward"]
    for kernel in kernels:
        assert f".target sm_{architecture}" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_BYTES
        assert spilled_bytes(kernel) <= SPILLED_BYTES
        assert ".tf32" not in kernel.asm["ptx"]
        assert "ld.global.nc" not in kernel.asm["ptx"]  # that cache would not see the last step's stores


def test_a_new_batch_size_or_length_compiles_nothing(compiled):
    inputs = [torch.randn(steps, batch, 4) for steps, batch in [(1, 1), (16, 16), (15, 7), (2, 33)]]
    assert len(compiled(80, Recurrent("rnn", 4, 5, bidirectional=True, backend="fused"), *inputs)) == 2


@pytest.mark.parametrize("architecture", [80, 90])
def test_tf32_follows_torch(compiled, tf32, architecture):
    for kernel in compiled(architecture, Recurrent("rnn", 4, 64, backend="fused"), torch.randn(2, 3, 4)):
        assert ".tf32" in kernel.asm["ptx"]
