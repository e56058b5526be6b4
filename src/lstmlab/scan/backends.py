"""Chooses between the fused kernels and the reference loop."""

import warnings
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lstmlab.cells.contract import Values
from lstmlab.errors import UserError
from lstmlab.scan.arithmetic import Unsupported
from lstmlab.scan.cpu.kernels import CpuKernels
from lstmlab.scan.fused import Kernels, fused_scan
from lstmlab.scan.gpu.kernels import GpuKernels
from lstmlab.scan.program import Program
from lstmlab.scan.reference import reference_scan
from lstmlab.scan.step import Scanned, Step
from lstmlab.scan.trace import trace

Backend = Literal["auto", "reference", "fused"]


EMITTERS: dict[str, Callable[[Program], Kernels]] = {"cpu": CpuKernels, "cuda": GpuKernels}  # by device type
UNPROVEN = {"cuda"}  # "auto" leaves these kernels alone until `make gpu-check` has passed on real hardware

_by_step: dict[tuple, tuple[Kernels | str, Step]] = {}  # the kernels, or why there are none
_by_program: dict[tuple[str, str], Kernels] = {}
_warned: set[str] = set()
_shape_of, _kind_of = attrgetter("shape"), attrgetter("__class__", "dtype", "device")


def scan(
    step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool, backend: Backend
) -> Scanned:
    """Runs a step over time; see `reference_scan`."""
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(device := states[0].device.type):
        # A state is a long sum, which half precision would ruin. Recurrence keeps the precision of its weights.
        dtype = next(iter(weights.values()), states[0]).dtype
        inputs, states = {name: x.to(dtype) for name, x in inputs.items()}, [state.to(dtype) for state in states]
        with torch.autocast(device, enabled=False):
            return scan(step, weights, inputs, states, reverse, backend)
    exporting = torch.compiler.is_exporting()
    if exporting and torch.onnx.is_in_onnx_export():
        from lstmlab.scan.exported import exported_scan  # imports much of torch's compiler

        return exported_scan(step, weights, inputs, states, reverse)
    if backend == "reference" or exporting or torch.jit.is_tracing():
        return reference_scan(step, weights, inputs, states, reverse)
    if torch.compiler.is_compiling():  # already compiled, and opaque to torch.compile as nn.LSTM is
        return torch.compiler.disable(_scan)(step, weights, inputs, states, reverse, backend)
    return _scan(step, weights, inputs, states, reverse, backend)


def _scan(
    step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool, backend: Backend
) -> Scanned:
    decline = _refuse if backend == "fused" else _warn
    try:
        kernels = kernels_for(step, weights, inputs, states)
        if backend == "auto" and states[0].device.type in UNPROVEN:
            raise Unsupported('its kernels are not yet proven on a GPU. They run on the CPU, or with backend="fused"')
    except Unsupported as cause:
        decline(step, str(cause))
    else:
        if states[0].shape[0] > 0:
            return fused_scan(kernels, step, weights, inputs, states, reverse, decline)
    return reference_scan(step, weights, inputs, states, reverse)


def kernels_for(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor]) -> Kernels:
    """The kernels for these tensors, compiled on first use. Raises Unsupported if there are none."""
    if under_a_transform():
        raise Unsupported("the kernels support neither torch.func nor forward-mode derivatives")
    # The kernels trust all that this key holds, and `_compile` checks it.
    sizes = inputs["x"].shape[2], states[0].shape[1], *map(_shape_of, weights.values())
    kinds = map(_kind_of, (*inputs.values(), *states, *weights.values()))
    key = type(step.cell), repr(vars(step.cell)), step.outputs, *inputs, *weights, *sizes, *kinds
    if (found := _by_step.get(key)) is None:
        try:
            found = _by_step[key] = _compile(step, weights, inputs, states), step
        except Unsupported as cause:
            found = _by_step[key] = str(cause), step
    kernels, _ = found  # the step is kept so that no other object can take an address printed in its key
    if isinstance(kernels, str):
        raise Unsupported(kernels)
    return kernels


def under_a_transform() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def require_one_type(x: Tensor, weights: Values) -> None:
    if weights and (dtype := next(iter(weights.values())).dtype) != x.dtype:
        raise UserError(f"The input is {x.dtype} but the weights are {dtype}. Convert it with .to({dtype}).")


def source(step: Step, weights: Values, inputs: int, width: int, emitted: bool) -> str:
    like = next(iter(weights.values()), torch.empty(0))
    try:
        kernels = kernels_for(step, weights, {"x": like.new_empty(1, 1, inputs)}, [like.new_empty(1, width)])
    except Unsupported as cause:
        raise UserError(f"{type(step.cell).__name__} has no generated source: {cause}.") from None
    return kernels.source() if emitted else str(kernels.program)


def _compile(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor]) -> Kernels:
    x, width = inputs["x"], states[0].shape[1]
    require_one_type(x, weights)
    for tensor in (*inputs.values(), *states, *weights.values()):
        if tensor.dtype != torch.float32:
            raise Unsupported(f"the kernels compute in float32, not {tensor.dtype}")
        if tensor.device != x.device or type(tensor) not in (Tensor, torch.nn.Parameter):
            raise Unsupported("the kernels take plain tensors on one device")
    device = x.device.type
    if device not in EMITTERS:
        raise Unsupported(f"there are no kernels for {device} tensors")
    widths = {name: tensor.shape[2] for name, tensor in inputs.items()}
    program = trace(step, widths, tuple(weights), width)
    for name, shape in program.weight_shapes(widths["x"], width).items():
        if weights[name].shape != shape:
            raise Unsupported(f"{name} has the shape {list(weights[name].shape)} in place of {list(shape)}")
    key = device, str(program)
    if key not in _by_program:
        _by_program[key] = EMITTERS[device](program)
    return _by_program[key]


def _warn(step: Step, cause: str) -> None:
    message = f"{type(step.cell).__name__} runs on the slower reference loop: {cause}."
    if message not in _warned:
        _warned.add(message)
        warnings.warn(f'{message} Pass backend="reference" to say that this is meant.', stacklevel=2)


def _refuse(step: Step, cause: str) -> None:
    raise UserError(f'{type(step.cell).__name__} cannot run with backend="fused": {cause}. Use backend="auto".')
