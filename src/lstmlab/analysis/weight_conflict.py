"""The smallest task and cell that show why a carousel needs gates (Hochreiter & Schmidhuber 1997).

Without an input gate, one weight must both store a value and ignore the others. Without an output gate, one weight
must both show the stored value and hide it. The `weight_conflict` study turns each demand and each gate on and off.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, sigmoid

from lstmlab.cells import Cell
from lstmlab.cells.contract import State, Values, Weights
from lstmlab.data.sequences import Generated, Sequences

_STEPS = 8
_STORED_WITHIN = 4  # the first steps, so that every value must be kept for a while


@dataclass(frozen=True)
class GatedCarousel(Cell):
    """The constant error carousel with optional gates. They read only the input, so neither can replace the other."""

    input_gate: bool = True
    output_gate: bool = True

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        c = s.c + (sigmoid(w.i(x)) * w.z(x) if self.input_gate else w.z(x))
        return {"h": sigmoid(w.o(x)) * c if self.output_gate else c, "c": c}


class StoreAndShow(Generated):
    """Give back the value that came with the `store` mark, at each later step. Values are standard normal.

    Args:
        ignore: The other steps bring values too. Otherwise theirs are 0.
        hide: The answer is 0 at steps without the `show` mark, which is half of them. Otherwise every step has it.
    """

    inputs, outputs, kind = ("value", "store", "show"), ("value",), "values"

    def __init__(
        self, ignore: bool = True, hide: bool = True, samples: int = 3200, held_out: int = 256, batch_size: int = 32
    ) -> None:
        super().__init__(samples, held_out, batch_size)
        self.ignore, self.hide = ignore, hide

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        steps = np.arange(_STEPS)
        store = steps == rng.integers(_STORED_WITHIN, size=(count, 1))
        value = rng.standard_normal((count, _STEPS)) * (store | self.ignore)
        show = (rng.random((count, _STEPS)) < 0.5) | (not self.hide)
        answer = show * (value * store).cumsum(1)
        loss_mask = np.tile(steps >= _STORED_WITHIN, (count, 1))
        return Sequences(np.stack([value, store, show], -1), answer[..., None], loss_mask)
