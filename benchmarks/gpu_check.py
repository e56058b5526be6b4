"""Checks the cells and every experiment on a CUDA GPU, then times the kernels. See docs/gpu.md."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import joblib
import torch
from cells import FUSED, Shape, race, table, training

TESTS = {
    "conformance": [f"tests/nn/compiler/test_{name}.py" for name in ("conformance", "random_steps", "cudnn", "cuda")],
    "experiments": [
        "tests/test_experiments.py::test_it_runs_with_the_smoke_config",
        "tests/tasks/test_mixed_precision.py",
    ],
}
REHEARSED = "(wide_layers and cec) or (cudnn and dropout) or lstm_sine or full_precision"
SHAPES = [Shape(64, 100, width, width, 1) for width in (32, 64, 128, 256)]
OVER_EAGER, BEHIND_CUDNN, AHEAD_UP_TO_WIDTH = 10, 1.5, 128  # the targets
BYTES_FOR_A_WORKER = 3 * 2**30


def run_tests(paths, rehearse):
    """Compiling is most of the work, so it takes as many processes as the cores and the card have room for."""
    if rehearse:
        devices, arguments = "interpreter", ["-k", REHEARSED]
    else:
        workers = min(joblib.cpu_count(), torch.cuda.mem_get_info()[0] // BYTES_FOR_A_WORKER, 12)
        devices, arguments = "cuda", ["-n", str(workers), "--dist", "worksteal"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", *arguments, *paths]
    environment = os.environ | {"LSTMLAB_TEST_DEVICES": devices}
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=environment).returncode == 0


def missed_targets(width, over_eager, over_cudnn):
    targets = {
        f"{OVER_EAGER} times the loop": over_eager >= OVER_EAGER,
        f"within {BEHIND_CUDNN} of cuDNN": over_cudnn >= 1 / BEHIND_CUDNN,
        "ahead of cuDNN": over_cudnn > 1 or width > AHEAD_UP_TO_WIDTH,
    }
    return [target for target, met in targets.items() if not met]


def measure(cell, shape, device):
    """The median seconds of forward plus backward, each waited for."""

    def finished(run):
        return lambda: (run(), torch.get_device_module(device).synchronize())

    modules = {"fused": shape.ours(cell), "eager": shape.ours(cell, "reference"), "cudnn": shape.torch()}
    with torch.device(device):
        runs = {name: finished(training(module.to(device), shape)) for name, module in modules.items()}
    return race(runs, seconds=0.05, rounds=5)


def run_benchmark(cells, shapes, device):
    rows = []
    for cell in cells:
        for shape in shapes:
            times = measure(cell, shape, device)
            ratios = times["eager"] / times["fused"], times["cudnn"] / times["fused"]
            rows.append([cell, shape, times["fused"] * 1e3, *ratios, ", ".join(missed_targets(shape.width, *ratios))])
    header = ["cell", "batch, steps, inputs, width, layers", "ms", "its eager loop", "nn.LSTM", "targets missed"]
    table('Forward and backward with backend="fused": times as fast as', header, rows)
    return not any(row[-1] for row in rows)


def main(arguments=None):
    parts = [*TESTS, "benchmark"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cells", nargs="+", choices=FUSED, default=FUSED, metavar="CELL", help="those to time")
    parser.add_argument("--tf32", action="store_true", help="time our products in TF32, which cuDNN uses by default")
    parser.add_argument("--rehearse", action="store_true", help="try this script itself, briefly and on the CPU")
    options = parser.parse_args(arguments)
    if not options.rehearse and not torch.cuda.is_available():
        parser.exit(
            2, "This check needs a CUDA GPU, and torch sees none. `make test` checks the kernels without one.\n"
        )

    device, shapes = ("cpu", [Shape(2, 3, 4, 4, 1)]) if options.rehearse else ("cuda", SHAPES)
    hardware = "the CPU, as a rehearsal that proves nothing" if options.rehearse else torch.cuda.get_device_name()
    print(f"On {hardware}; torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}", flush=True)
    if options.tf32:
        torch.set_float32_matmul_precision("high")
    outcomes = []
    for part in options.parts:
        start = time.perf_counter()
        if part in TESTS:
            outcome = "passed" if run_tests(TESTS[part], options.rehearse) else "FAILED"
        else:
            outcome = "every target met" if run_benchmark(options.cells, shapes, device) else "targets missed"
        outcomes.append([part, outcome, round(time.perf_counter() - start)])
    table(f"On {hardware}", ["part", "outcome", "seconds"], outcomes)
    return int(any(outcome == "FAILED" for _, outcome, _ in outcomes))


if __name__ == "__main__":
    sys.exit(main())
