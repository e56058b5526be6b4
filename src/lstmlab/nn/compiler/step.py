"""One step of one layer, and the plain loops over it. They define what is correct, and run wherever torch does."""

import copy
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from lstmlab.cells.contract import Cell, State, Values, Weights
from lstmlab.errors import UserError
from lstmlab.nn.internals import loop_operator

Scanned = tuple[Sequence[Tensor], Sequence[Tensor]]  # the outputs, then the states

LENDING = threading.RLock()  # held while a module has other tensors in place of its own
# Cells and layers by their id. torch.compile can hand the custom operator a number, but no object.
BY_ID: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Step(NamedTuple):
    """A cell's step, the values wanted from it, and the treatment of padding.

    Its inputs are `x`, `below` if the cell reads a layer below, the cell's `extra_inputs`,
    and `active` (1 or 0) if lengths vary. `holder` has this layer's copies of the cell's nn.Modules, as its children.
    """

    cell: Cell
    outputs: tuple[str, ...]
    training: bool = False
    holder: nn.Module | None = None

    def __call__(self, w: Weights, inputs: Values, states: Sequence[Tensor]) -> Scanned:
        values = self.values(w, inputs["x"], self.previous(inputs, states))
        outputs = [values[name] for name in self.outputs]
        new_states = [values[name] for name in self.cell.states]
        if "active" in inputs:
            active = inputs["active"] > 0
            outputs = [_where(active, output, 0) for output in outputs]
            new_states = [_where(active, new, old) for new, old in zip(new_states, states, strict=True)]
        return outputs, new_states

    def previous(self, inputs: Values, states: Sequence[Tensor]) -> State:
        """The `s` of the step."""
        named = dict(zip(self.cell.states, states, strict=True)) | {
            name: inputs[name] for name in self.cell.extra_inputs
        }
        return State(**named, below=inputs.get("below"), training=self.training)

    def values(self, w: Weights, x: Tensor, s: State) -> Values:
        """All that the cell's step returns, when its modules have the weights in `w`."""
        if self.holder is None:
            return self.cell.step(w, x, s)
        cell, modules = copy.copy(self.cell), held_modules(self.holder)
        vars(cell).update(modules)
        modules.forward = cell.step
        with LENDING:
            return torch.func.functional_call(modules, {name: w[name] for name in tensors_of(modules)}, (w, x, s))


def held_modules(holder: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict({name: child for name, child in holder.named_children() if name != "parametrizations"})


def tensors_of(module: nn.Module, prefix: str = "") -> Values:
    return dict([*module.named_parameters(prefix), *module.named_buffers(prefix)])


def check_lengths(lengths: Tensor, steps: int, batch: int) -> None:
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps) | (lengths % 1 != 0)).any():
        raise UserError(f"Expected {batch} lengths, a whole number for each sequence, between 0 and {steps}.")


def _where(active: Tensor, value: Tensor, otherwise: Tensor | float) -> Tensor:
    return torch.where(active[(..., *[None] * (value.dim() - 2))] if value.dim() > 2 else active, value, otherwise)


def reference_scan(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool) -> Scanned:
    """The outputs [steps, batch, width] and final states [batch, width], for inputs [steps, batch, features]."""
    w = Weights(weights)
    order = slice(None, None, -1 if reverse else 1)
    history = []
    for now in list(zip(*(sequence.unbind() for sequence in inputs.values()), strict=True))[order]:
        outputs, states = step(w, dict(zip(inputs, now, strict=True)), states)
        history.append(outputs)
    return [torch.stack(output) for output in zip(*history[order], strict=True)], states


def onnx_scan(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool) -> Scanned:
    """As `reference_scan`, but as one Scan node, so that the exported graph is the same for any number of steps."""
    count, first_weight = len(states), len(states) + len(inputs)

    def body(*tensors: Tensor) -> list[Tensor]:
        w = Weights(dict(zip(weights, tensors[first_weight:], strict=True)))
        outputs, new_states = step(w, dict(zip(inputs, tensors[count:first_weight], strict=True)), tensors[:count])
        return [*new_states, *outputs]

    def ordered(sequences: Sequence[Tensor]) -> list[Tensor]:
        return [sequence.flip(0) if reverse else sequence for sequence in sequences]

    results = loop_operator(body, states, ordered(list(inputs.values())), list(weights.values()))
    return ordered(results[count:]), results[:count]
