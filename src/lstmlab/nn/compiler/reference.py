"""The plain loop over time. It defines what is correct, and runs wherever torch does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lstmlab.cells.contract import Values, Weights
from lstmlab.nn.compiler.step import Scanned, Step


def reference_scan(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool) -> Scanned:
    """The outputs [steps, batch, width] and final states [batch, width], for inputs [steps, batch, features]."""
    w = Weights(weights)
    order = slice(None, None, -1 if reverse else 1)
    history = []
    for now in list(zip(*(sequence.unbind() for sequence in inputs.values()), strict=True))[order]:
        outputs, states = step(w, dict(zip(inputs, now, strict=True)), states)
        history.append(outputs)
    return [torch.stack(output) for output in zip(*history[order], strict=True)], states
