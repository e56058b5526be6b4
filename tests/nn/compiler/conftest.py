import os

import pytest
import torch

from lstmlab.nn.compiler import guards
from lstmlab.nn.compiler.gpu import kernels

# "interpreter" is the CUDA kernels on CPU tensors. All its tests take long, so test_gpu.py picks from them.
DEVICES = os.environ.get("LSTMLAB_TEST_DEVICES", "cpu cuda" if torch.cuda.is_available() else "cpu").split()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("deterministic")
    return request.getfixturevalue("interpreter") if request.param == "interpreter" else request.param


@pytest.fixture
def deterministic():
    """torch then sums tied weights' gradients in a fixed order, and fills new memory with NaN."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def gpu_emitter(monkeypatch):
    """Sends CPU tensors to the emitter for CUDA."""
    monkeypatch.setitem(guards.EMITTERS, "cpu", kernels.GpuKernels)
    monkeypatch.setattr(guards, "_variants", {})
    kernels.jit.cache_clear()


@pytest.fixture
def interpreter(gpu_emitter, deterministic, monkeypatch):
    """Runs the CUDA kernels in Triton's interpreter, watched for what only a real GPU would punish."""
    pytest.importorskip("triton")
    from nn.compiler import hazards

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    hazards.watch(monkeypatch)
    return "cpu"


@pytest.fixture
def tf32():
    """The switch that docs/gpu.md gives."""
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")
