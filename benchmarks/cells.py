"""Times every cell on the CPU beside torch.nn.LSTM, its own eager loop and JAX. See docs/performance.md."""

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
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from lstmlab import Recurrent
from lstmlab.cells.catalog import CELLS
from lstmlab.nn.compiler.cpu.kernels import CpuKernels
from lstmlab.nn.compiler.step import Step
from lstmlab.nn.compiler.trace import trace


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
    Shape(16, 300, 64, 64, 2),
    Shape(32, 49, 1, 100, 2),
    Shape(50, 200, 10, 100, 1),
    Shape(64, 100, 128, 128, 1),
    Shape(24, 60, 20, 150, 3),
    Shape(128, 50, 8, 200, 1),
    Shape(16, 30, 256, 256, 1),
    Shape(64, 100, 32, 256, 2),
]
JAX_GRID = [GRID[index] for index in (0, 5, 7)]  # JAX compiles for every shape, which takes seconds
CELLS_IN_A_RACE = 4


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


def training(module, shape, last_step_only=False):
    x, gradient = shape.input(), torch.randn(shape.steps, shape.batch, shape.width)
    if last_step_only:
        gradient[:-1] = 0

    def run():
        module.zero_grad()
        module(x)[0].backward(gradient)

    return run


def program_of(layer, inputs):
    return trace(Step(layer.cell, layer.cell.states[:1]), {"x": inputs}, layer.weight_names, layer.width)


def multiply_adds(cell, shape):
    """Of forward and backward: three for each weight, but two where it meets the data, which needs no gradient."""
    module = shape.ours(cell)
    weights = sum(weight.numel() for weight in module.parameters() if weight.dim() == 2)
    program = program_of(module.layers[0], shape.inputs)
    on_data = sum(len(p.maps) for p in program.products for node, _ in p.operands if node.op == "input")
    return (3 * weights - on_data * shape.inputs * shape.width) * shape.steps * shape.batch


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(
            f"| {' | '.join(f'{value:.2f}' if isinstance(value, float) else str(value) for value in row)} |", flush=True
        )


def peak_rate():
    """Multiply-adds a second on all threads, when the operands never leave the first-level cache."""
    kernels = CpuKernels(program_of(Recurrent("cec", 1, 1).layers[0], 1))
    multiply = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 13)(kernels.engine.get_function_address("multiply"))
    rows, depth, lanes, threads = 400_000, 128, kernels.target.lanes, torch.get_num_threads()

    def one_thread(_):
        a, b, c = (torch.randn(3 * depth * lanes) for _ in "abc")
        multiply(rows, depth, 3, 0, 0, c.data_ptr(), 0, a.data_ptr(), 0, 1, b.data_ptr(), lanes, depth * lanes)

    with ThreadPoolExecutor(threads) as pool:
        seconds = race({"peak": lambda: list(pool.map(one_thread, range(threads)))}, 0.3)["peak"]
    return threads * rows * depth * 3 * lanes / seconds


def grid(options):
    peak, rows = peak_rate(), []
    for shape in GRID:
        modules = {"nn.LSTM": shape.torch(), "lstm": shape.ours("lstm"), "peephole": shape.ours("peephole")}
        times = race({name: training(module, shape) for name, module in modules.items()}, options.seconds, rounds=7)
        gru = race(
            {"theirs": training(shape.torch(nn.GRU), shape), "ours": training(shape.ours("gru"), shape)},
            options.seconds,
        )
        ratios = times["nn.LSTM"] / times["lstm"], times["nn.LSTM"] / times["peephole"], gru["theirs"] / gru["ours"]
        share = multiply_adds("lstm", shape) / times["lstm"] / peak
        rows.append([shape, times["nn.LSTM"] * 1e3, times["lstm"] * 1e3, *ratios, f"{share:.0%}"])
    means = [statistics.geometric_mean(row[column] for row in rows) for column in (3, 4, 5)]
    header = ["batch, steps, inputs, width, layers", "nn.LSTM, ms", "lstm, ms", "lstm", "peephole", "gru : nn.GRU"]
    title = f"Forward and backward: times as fast as nn.LSTM (peak: {2 * peak / 1e9:.0f} GFLOP/s)"
    table(title, [*header, "lstm's share of peak"], [*rows, ["geometric mean", "", "", *means, ""]])


def cells(options):
    ratios = {cell: {} for cell in options.cells}
    for shape in GRID:
        for first in range(0, len(options.cells), CELLS_IN_A_RACE):
            runs = {cell: training(shape.ours(cell), shape) for cell in options.cells[first : first + CELLS_IN_A_RACE]}
            times = race({"nn.LSTM": training(shape.torch(), shape), **runs}, options.seconds)
            for cell in runs:
                work = multiply_adds(cell, shape) / multiply_adds("lstm", shape) if cell == "fgr" else 1
                ratios[cell][shape] = work * times["nn.LSTM"] / times[cell]
    rows = (
        [cell, statistics.geometric_mean(r.values()), min(r.values()), min(r, key=r.get)] for cell, r in ratios.items()
    )
    table("Every cell: times as fast as nn.LSTM (fgr per multiply-add)", ["cell", "mean", "worst", "at"], rows)


def loops(options):
    def eager(cell, shape):
        runs = {backend: training(shape.ours(cell, backend), shape) for backend in ("fused", "reference")}
        times = race(runs, options.seconds, rounds=2)
        return times["reference"] / times["fused"]

    def jax(cell, shape):
        from cells_jax import jax_training

        fused = shape.ours(cell)
        # One after the other, not in turns: torch's idle threads spin for a while, which would slow JAX down.
        runs = jax_training(fused, shape.input()), training(fused, shape)
        theirs, ours = (race({"run": run}, 2 * options.seconds)["run"] for run in runs)
        return theirs / ours

    def row(cell):
        over_jax = statistics.geometric_mean(jax(cell, shape) for shape in JAX_GRID) if find_spec("jax") else "no JAX"
        return cell, statistics.geometric_mean(eager(cell, shape) for shape in GRID), over_jax

    table("Every cell: times as fast as its own loop", ["cell", "eager loop", "lax.scan"], map(row, options.cells))


@torch.inference_mode()
def inference(options):
    def ratio(shape):
        x, state = shape.input(), tuple(torch.randn(shape.layers, shape.batch, shape.width) for _ in "hc")
        ours, theirs = shape.ours("lstm"), shape.torch()
        times = race({"ours": lambda: ours(x, state), "theirs": lambda: theirs(x, state)}, options.seconds)
        return f"{times['theirs'] / times['ours']:.2f} ({times['ours'] * 1e6:.0f} µs)"

    cases = [(1, 1), (1, 100), (4, 100), (32, 1), (32, 100)]
    sizes = [(8, 1), (32, 1), (32, 3), (100, 2), (128, 1), (200, 1), (256, 1), (512, 1)]
    rows = ([f"{w}, {n}", *(ratio(Shape(*case, w, w, n)) for case in cases)] for w, n in sizes)
    header = [f"batch {batch}, {steps} step{'s' * (steps > 1)}" for batch, steps in cases]
    table("Inference: times as fast as nn.LSTM", ["width, layers", *header], rows)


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
        environment = os.environ | ({"LSTMLAB_CACHE": cache} if cache else {})
        return json.loads(subprocess.check_output([sys.executable, script, *map(str, arguments)], env=environment))

    def start(cell):
        with tempfile.TemporaryDirectory() as cache:
            return cell, *(measure(cell, *Shape(4, 4, 4, 4, 2), cache=cache)["seconds"] for _ in ("first", "again"))

    def memory(shape):
        return shape, *(f"{measure(name, *shape)['megabytes']:.0f}" for name in ("nn.LSTM", "lstm"))

    table("Start, after importing torch", ["cell", "first time, s", "cached, s"], map(start, ["lstm", "depth_gated"]))
    shapes = [Shape(16, 30, 32, 32, 1), Shape(32, 49, 1, 100, 2), Shape(128, 300, 32, 256, 2)]
    table("Growth of peak memory in training", ["shape", "nn.LSTM, MB", "lstm, MB"], map(memory, shapes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (grid, cells, inference, vanishing, processes, loops)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS), metavar="CELL")
    parser.add_argument("--seconds", type=float, default=0.05, help="the least time given to one measurement")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in options.parts:
        parts[name](options)
