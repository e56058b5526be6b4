"""One step of one layer, as every back end sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lstmlab.cells.contract import Cell, State, Values, Weights

Scanned = tuple[Sequence[Tensor], Sequence[Tensor]]  # the outputs, then the states


class Step(NamedTuple):
    """A cell's step, the values wanted from it, and the treatment of padding.

    Its inputs are `x`, then `below` if the cell reads a layer below, then `active` (1 or 0) if lengths vary.
    """

    cell: Cell
    outputs: tuple[str, ...]
    training: bool = False

    def __call__(self, w: Weights, inputs: Values, states: Sequence[Tensor]) -> Scanned:
        named = dict(zip(self.cell.states, states, strict=True))
        previous = State(**named, below=inputs.get("below"), training=self.training)
        values = self.cell.step(w, inputs["x"], previous)
        outputs = [values[name] for name in self.outputs]
        new_states = [values[name] for name in self.cell.states]
        if "active" in inputs:
            active = inputs["active"] > 0
            outputs = [torch.where(active, output, 0) for output in outputs]
            new_states = [torch.where(active, new, old) for new, old in zip(new_states, states, strict=True)]
        return outputs, new_states
