"""Finds the kernels for a step and its tensors, compiling them on first use."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lstmlab.cells.contract import Cell, Values
from lstmlab.errors import UserError
from lstmlab.nn.compiler.arithmetic import Unsupported
from lstmlab.nn.compiler.cpu.kernels import CpuKernels
from lstmlab.nn.compiler.fused import Kernels
from lstmlab.nn.compiler.gpu.kernels import GpuKernels
from lstmlab.nn.compiler.program import Program
from lstmlab.nn.compiler.step import Step
from lstmlab.nn.compiler.surroundings import Surroundings, options_of
from lstmlab.nn.compiler.trace import trace

EMITTERS: dict[str, Callable[[Program], Kernels]] = {"cpu": CpuKernels, "cuda": GpuKernels}  # by device type
MOST_VERSIONS = 8  # of one cell; an option that is annealed would otherwise compile anew at every call
MOST_TRACES = 4096


class _Traced(NamedTuple):
    kernels: Kernels | str  # or why there are none
    surroundings: Surroundings  # also keeps other objects from taking an address that is printed in the key


_by_step: dict[tuple, _Traced] = {}
_by_program: dict[tuple[str, str], Kernels] = {}
_versions: defaultdict[tuple, list[Cell]] = defaultdict(list)  # holds the cell, so that its id stays its own
_shape_of, _kind_of = attrgetter("shape"), attrgetter("__class__", "dtype", "device")


def kernels_for(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor]) -> Kernels:
    """Raises Unsupported if there are none."""
    if under_a_transform():
        raise Unsupported("the kernels support neither torch.func nor forward-mode derivatives")
    # The kernels trust all that this key holds, and `_compile` checks it.
    sizes = inputs["x"].shape[2], states[0].shape[1], *map(_shape_of, weights.values())
    kinds = map(_kind_of, (*inputs.values(), *states, *weights.values()))
    key = type(step.cell), repr(options_of(step.cell)), step.outputs, step.training, *inputs, *weights, *sizes, *kinds
    if (traced := _by_step.get(key)) is None or not traced.surroundings.unchanged():
        surroundings = Surroundings(step.cell)
        try:
            traced = _Traced(_compile(step, weights, inputs, states, surroundings), surroundings)
        except Unsupported as cause:
            traced = _Traced(str(cause), surroundings)
        if len(_by_step) >= MOST_TRACES:
            _by_step.clear()
        _by_step[key] = traced
    if isinstance(traced.kernels, str):
        raise Unsupported(traced.kernels)
    return traced.kernels


def being_exported() -> bool:
    """Not `torch.compiler.is_exporting()`, which in torch 2.11 is true inside `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def under_a_transform() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def require_like(weights: Values, x: Tensor, states: Iterable[Tensor]) -> None:
    """Raises a UserError unless the input and the states have the weights' type and device."""
    weight = next(iter(weights.values()), x)
    for name, tensor in [("input", x), *(("state", state) for state in states)]:
        for found, needed in [(tensor.dtype, weight.dtype), (tensor.device, weight.device)]:
            if found != needed:
                target = needed if isinstance(needed, torch.dtype) else repr(str(needed))
                raise UserError(f"The {name} is {found} but the weights are {needed}. Convert it with .to({target}).")


def _compile(
    step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], surroundings: Surroundings
) -> Kernels:
    x, width = inputs["x"], states[0].shape[1]
    require_like(weights, x, states)
    for tensor in (*inputs.values(), *states, *weights.values()):
        if tensor.dtype != torch.float32:
            raise Unsupported(f"the kernels compute in float32, not {tensor.dtype}")
        if tensor.device != x.device or type(tensor) not in (Tensor, torch.nn.Parameter):
            raise Unsupported("the kernels take plain tensors on one device")
    device = x.device.type
    if device not in EMITTERS:
        raise Unsupported(f"there are no kernels for {device} tensors")
    widths = {name: tensor.shape[2] for name, tensor in inputs.items()}
    random_state = surroundings.random_state()
    program = trace(step, widths, tuple(weights), width)
    if surroundings.random_state() != random_state:
        raise Unsupported("its step draws random numbers")
    if not surroundings.unchanged():
        raise Unsupported("its step changes something outside itself")
    for name, shape in program.weight_shapes(widths["x"], width).items():
        if weights[name].shape != shape:
            raise Unsupported(f"{name} has the shape {list(weights[name].shape)} in place of {list(shape)}")
    key = device, str(program)
    if key not in _by_program:
        versions = _versions[id(step.cell), device, step.outputs, step.training, *inputs]
        if len(versions) >= MOST_VERSIONS:
            raise Unsupported("a number in its step keeps changing, which would be fused if `constants` held it")
        if str(trace(step, widths, tuple(weights), width, batch=3)) != key[1]:
            raise Unsupported("its step depends on the batch size, or differs from one call to the next")
        _by_program[key] = EMITTERS[device](program)
        versions.append(step.cell)
    return _by_program[key]
