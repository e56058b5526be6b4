"""Hands a kernel's text to Triton, and launches it."""

import hashlib
import linecache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton import language

from lstmlab.nn.compiler.gpu.source import SIZES, Source

WIDEST_IN_ONE_LAUNCH = 256


class Tile(NamedTuple):
    """What a program computes at once: `rows` sequences by `units`, taking `depth` rows of a matrix at a time."""

    rows: int
    units: int
    depth: int


# In one launch each program reads all the weights at every step, so few rows spread a batch over many multiprocessors.
# These sizes were chosen from the compiler's reports, and have not been timed.
NARROW, MIDDLE, WIDE = Tile(4, 64, 16), Tile(4, 128, 16), Tile(16, 32, 16)


def tile_for(width: int) -> Tile:
    return WIDE if width > WIDEST_IN_ONE_LAUNCH else MIDDLE if width > NARROW.units else NARROW


class Kernel:
    """Compiled on first use for each tile, alignment and precision, and never again for a new batch size or length."""

    def __init__(self, source: Source) -> None:
        self.source = source
        # Triton reads a function's text through `inspect`, which looks here before it looks for a file.
        file = f"<lstmlab {hashlib.sha256(source.text.encode()).hexdigest()[:16]}>"
        linecache.cache[file] = len(source.text), None, source.text.splitlines(keepends=True), file
        namespace: dict[str, Any] = {"__name__": __name__, "tl": language}
        exec(compile(source.text, file, "exec"), namespace)
        self.function = triton.jit(namespace[source.name], do_not_specialize=SIZES)

    def __call__(self, arrays: dict[str, Tensor], steps: int, batch: int, width: int, kept: int) -> None:
        """Runs every step. The arrays that have a step more hold only the latest `kept` of them."""
        tile, turns = tile_for(width), steps * self.source.sweeps
        spread, turns_a_launch = (-(-width // tile.units), 1) if width > WIDEST_IN_ONE_LAUNCH else (1, turns)
        precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
        constants = *tile, 1 if width % 4 else 4, precision
        tensors = [arrays[name].contiguous() for name in self.source.arrays]
        launch = self.function[-(-batch // tile.rows), spread]
        with torch.cuda.device_of(tensors[0]):  # Triton launches on the current device's current stream
            for begin in range(0, turns, turns_a_launch):
                launch(*tensors, steps, batch, width, kept, begin, begin + turns_a_launch, *constants)
