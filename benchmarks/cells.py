"""Times the cells on the CPU beside torch.nn.LSTM, and prints the tables of docs/performance.md."""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn, sigmoid, tanh

import lstmlab
from lstmlab import Recurrent
from lstmlab.cells.catalog import CELLS
from lstmlab.nn.compiler.guards import kernels_for

# glibc then keeps what is freed. Otherwise up to half of nn.LSTM's time is page faults, which flatters us.
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
FUSED = [name for name in CELLS if name != "mlstm"]


class ONLSTM(lstmlab.Cell):
    """Ordered neurons (Shen et al. 2019): two more gates, each a cumulative softmax. It is not in the catalogue."""

    states = ("h", "c")

    def step(self, w, x, s):
        keep = w.keep(x, s.h).softmax(1).cumsum(1)
        write = 1 - w.write(x, s.h).softmax(1).cumsum(1)
        both = keep * write
        f = sigmoid(w.f(x, s.h)) * both + keep - both
        i = sigmoid(w.i(x, s.h)) * both + write - both
        c = f * s.c + i * tanh(w.z(x, s.h))
        return {"h": sigmoid(w.o(x, s.h)) * tanh(c), "c": c}


class Shape(NamedTuple):
    batch: int
    steps: int
    inputs: int
    width: int
    layers: int

    def __str__(self):
        return ", ".join(map(str, self))

    def input(self):
        return torch.randn(self.steps, self.batch, self.inputs)

    def ours(self, cell, backend="fused"):
        return Recurrent(cell, self.inputs, self.width, self.layers, backend=backend)

    def torch(self, kind=nn.LSTM):
        return kind(self.inputs, self.width, self.layers)


# Each of batch, steps, width and layers meets small and large values of the others.
GRID = [
    Shape(16, 30, 32, 32, 1),
    Shape(128, 300, 8, 32, 2),
    Shape(32, 100, 1, 50, 3),
    Shape(100, 30, 16, 64, 1),
    Shape(16, 300, 64, 80, 2),
    Shape(50, 200, 10, 100, 1),
    Shape(64, 100, 128, 128, 1),
    Shape(24, 60, 20, 160, 3),
    Shape(128, 50, 8, 224, 1),
    Shape(20, 35, 256, 256, 1),
    Shape(64, 50, 32, 360, 2),
    Shape(48, 40, 128, 512, 1),
]
SMALL_GRID = [GRID[index] for index in (0, 3, 6)]  # for the slow peers: JAX compiles for every shape
SHAPE = "batch, steps, inputs, width, layers"
CELLS_IN_A_RACE = 6


def race(runs, seconds, rounds=3):
    """The median time of each run, in turns, so that all meet the same machine."""
    times = {name: [] for name in runs}
    for run in runs.values():
        run()
    end = time.perf_counter() + seconds * len(runs)
    while rounds > 0 or time.perf_counter() < end:
        rounds -= 1
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def training(module, shape, last_step_only=False, bfloat16=False):
    x, gradient = shape.input(), torch.randn(shape.steps, shape.batch, shape.width)
    if last_step_only:
        gradient[:-1] = 0
    gradients = {dtype: gradient.to(dtype) for dtype in (torch.float32, torch.bfloat16)}

    def run():
        module.zero_grad()
        with torch.autocast("cpu", torch.bfloat16) if bfloat16 else nullcontext():
            output = module(x)[0]
        output.backward(gradients[output.dtype])

    return run


def multiply_adds(shape):
    """Of an LSTM's two passes: three for each weight, but two where it meets the data, which needs no gradient."""
    rows = 2 * shape.inputs + 3 * shape.width * (2 * shape.layers - 1)
    return 4 * shape.width * rows * shape.steps * shape.batch


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(
            f"| {' | '.join(f'{value:.2f}' if isinstance(value, float) else str(value) for value in row)} |", flush=True
        )


def with_mean(rows):
    """Ends the rows with the geometric mean of each column of ratios."""
    columns = list(zip(*rows, strict=True))[1:]
    return [
        *rows,
        ["geometric mean", *(statistics.geometric_mean(c) if isinstance(c[0], float) else "" for c in columns)],
    ]


def peak_rate(bfloat16):
    """Multiply-adds a second on all threads, when the operands never leave the first-level cache."""
    layer, zeros = Recurrent("cec", 1, 1).layers[0], torch.zeros(1, 1, 1)
    kernels = kernels_for(layer.make_step(("c",)), layer.weights(), {"x": zeros}, zeros.unbind(), bfloat16)
    multiply = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 13)(kernels.engine.get_function_address("multiply"))
    rows, depth, lanes, threads = 400_000, 128, kernels.target.lanes, torch.get_num_threads()

    def one_thread(_):
        a, b, c = (torch.ones(3 * depth * lanes) for _ in "abc")
        multiply(rows, depth, 3, 0, 0, c.data_ptr(), 0, a.data_ptr(), 0, 1, b.data_ptr(), lanes, depth * lanes)

    with ThreadPoolExecutor(threads) as pool:
        seconds = race({"peak": lambda: list(pool.map(one_thread, range(threads)))}, 0.3)["peak"]
    return threads * rows * depth * kernels.target.terms * 3 * lanes / seconds


def against_lstm(options, bfloat16):
    peak, rows = peak_rate(bfloat16), []
    for shape in GRID:
        modules = {"torch": shape.torch(), "lstm": shape.ours("lstm"), "drop-in": shape.torch(lstmlab.nn.LSTM)}
        runs = {name: training(module, shape, bfloat16=bfloat16) for name, module in modules.items()}
        times = race(runs, 4 * options.seconds, rounds=9)
        milliseconds = [f"{times[name] * 1e3:.2f}" for name in ("torch", "lstm")]
        shares = [f"{multiply_adds(shape) / times[name] / peak:.0%}" for name in ("torch", "lstm")]
        rows.append([shape, *milliseconds, times["torch"] / times["lstm"], times["torch"] / times["drop-in"], *shares])
    header = [SHAPE, "nn.LSTM, ms", "`lstm`, ms", "`lstm`", "`lstmlab.nn.LSTM`", "nn.LSTM's share of peak", "ours"]
    title = "Both under bfloat16 autocast" if bfloat16 else "LSTM in float32"
    table(f"{title} (peak: {2 * peak / 1e9:.0f} GFLOP/s)", header, with_mean(rows))


def float32(options):
    against_lstm(options, bfloat16=False)


def bfloat16(options):
    against_lstm(options, bfloat16=True)


def published(options):
    cells, rows = {f"`{name}`": name for name in ("layer_norm_lstm", "zoneout", "mogrifier")} | {"ON-LSTM": ONLSTM}, []
    for shape in GRID:
        modules = {"torch": shape.torch()} | {name: shape.ours(cell) for name, cell in cells.items()}
        modules |= {"torch GRU": shape.torch(nn.GRU), "GRU": shape.torch(lstmlab.nn.GRU)}
        times = race({name: training(module, shape) for name, module in modules.items()}, options.seconds, rounds=5)
        rows.append([shape, *(times["torch"] / times[name] for name in cells), times["torch GRU"] / times["GRU"]])
    table("Published cells", [SHAPE, *cells, "`lstmlab.nn.GRU` : nn.GRU"], with_mean(rows))


def cells(options):
    ratios = {cell: [] for cell in options.cells}
    for shape in GRID:
        for first in range(0, len(options.cells), CELLS_IN_A_RACE):
            runs = {cell: training(shape.ours(cell), shape) for cell in options.cells[first : first + CELLS_IN_A_RACE]}
            times = race({"nn.LSTM": training(shape.torch(), shape), **runs}, options.seconds)
            for cell in runs:
                ratios[cell].append(times["nn.LSTM"] / times[cell])

    def over_eager(cell, shape):
        runs = {backend: training(shape.ours(cell, backend), shape) for backend in ("fused", "reference")}
        times = race(runs, options.seconds, rounds=2)
        return times["reference"] / times["fused"]

    def row(cell):
        eager = statistics.geometric_mean(over_eager(cell, shape) for shape in SMALL_GRID)
        return f"`{cell}`", statistics.geometric_mean(ratios[cell]), min(ratios[cell]), eager

    table("Every cell", ["cell", "nn.LSTM, mean", "nn.LSTM, worst shape", "own eager loop"], map(row, options.cells))


def jax(options):
    from cells_jax import jax_training

    def ratio(cell, shape):
        fused = shape.ours(cell).eval()
        # One after the other, not in turns: torch's idle threads spin for a while, which would slow JAX down.
        runs = jax_training(fused, shape.input()), training(fused, shape)
        theirs, ours = (race({"run": run}, 2 * options.seconds)["run"] for run in runs)
        return theirs / ours

    rows = ([f"`{c}`", statistics.geometric_mean(ratio(c, shape) for shape in SMALL_GRID)] for c in options.cells)
    table("Beside JAX", ["cell", "`lax.scan`"], rows)


@torch.inference_mode()
def inference(options):
    def ratio(shape):
        x, state = shape.input(), tuple(torch.randn(shape.layers, shape.batch, shape.width) for _ in "hc")
        ours, theirs = shape.ours("lstm"), shape.torch()
        times = race({"ours": lambda: ours(x, state), "theirs": lambda: theirs(x, state)}, options.seconds)
        return f"{times['theirs'] / times['ours']:.2f} ({times['ours'] * 1e6:.0f} µs)"

    cases = [(1, 1), (1, 100), (4, 100), (32, 1), (32, 100)]
    sizes = [(32, 1), (32, 3), (100, 2), (256, 1), (512, 1)]
    rows = ([f"{w}, {n}", *(ratio(Shape(*case, w, w, n)) for case in cases)] for w, n in sizes)
    header = [f"batch {batch}, {steps} step{'s' * (steps > 1)}" for batch, steps in cases]
    table("Inference", ["width, layers", *header], rows)


def vanishing(options):
    shape = Shape(32, 1000, 8, 64, 1)

    def row(cell):
        module = shape.ours(cell)
        times = race({fading: training(module, shape, fading) for fading in (False, True)}, options.seconds)
        return cell, times[False] * 1e3, times[True] * 1e3

    header = ["cell", "error at every step, ms", "error at the last step only, ms"]
    table(f"Vanishing gradients ({shape})", header, map(row, ["rnn", "lstm"]))


def processes(options):
    def measure(*arguments, cache=None):
        script = Path(__file__).with_name("cells_process.py")
        environment = {name: value for name, value in os.environ.items() if name not in NO_PAGE_FAULTS}
        environment |= {"LSTMLAB_CACHE": cache} if cache else {}
        return json.loads(subprocess.check_output([sys.executable, script, *map(str, arguments)], env=environment))

    def start(cell):
        with tempfile.TemporaryDirectory() as cache:
            return cell, *(measure(cell, *Shape(4, 4, 4, 4, 2), cache=cache)["seconds"] for _ in ("first", "again"))

    def memory(shape):
        return shape, *(f"{measure(name, *shape)['megabytes']:.0f}" for name in ("nn.LSTM", "lstm"))

    table(
        "Start, after importing torch", ["cell", "first time, s", "cached, s"], map(start, ["lstm", "layer_norm_lstm"])
    )
    shapes = [Shape(16, 30, 32, 32, 1), Shape(32, 49, 1, 100, 2), Shape(128, 300, 32, 256, 2)]
    table("Growth of peak memory in training", ["shape", "nn.LSTM, MB", "lstm, MB"], map(memory, shapes))


def without_page_faults():
    """Starts this script again with the allocator's settings, which are read only at a process's start."""
    if not NO_PAGE_FAULTS.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | NO_PAGE_FAULTS)


if __name__ == "__main__":
    without_page_faults()
    parts = {
        part.__name__: part for part in (float32, bfloat16, published, cells, inference, vanishing, processes, jax)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=[name for name in parts if name != "jax"])
    parser.add_argument("--cells", nargs="+", choices=FUSED, default=FUSED, metavar="CELL")
    parser.add_argument("--seconds", type=float, default=0.05, help="the least time given to one measurement")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(
        f"torch {torch.__version__}, {torch.get_num_threads()} threads. A ratio above 1 means that lstmlab is faster."
    )
    for name in options.parts:
        parts[name](options)
