"""Chooses between the fused kernels and the reference loop."""

import os
import warnings
from collections.abc import Sequence
from typing import Literal, cast, get_args

import torch
from torch import Tensor

from lstmlab.cells.contract import Values
from lstmlab.errors import UserError, unknown
from lstmlab.nn.compiler.arithmetic import Unsupported
from lstmlab.nn.compiler.compiled import being_exported, kernels_for
from lstmlab.nn.compiler.fused import fused_scan
from lstmlab.nn.compiler.reference import reference_scan
from lstmlab.nn.compiler.step import Scanned, Step

Backend = Literal["auto", "reference", "fused"]

UNPROVEN = {"cuda"}  # "auto" leaves these kernels alone until `make gpu-check` has passed on real hardware

_warned: set[str] = set()


def chosen(backend: str) -> Backend:
    """The environment may decide for layers that were left at "auto", as those of every experiment are."""
    setting = "backend"
    if backend == "auto":
        setting, backend = "LSTMLAB_BACKEND", os.environ.get("LSTMLAB_BACKEND") or "auto"
    if backend not in get_args(Backend):
        raise unknown(setting, backend, get_args(Backend))
    return cast(Backend, backend)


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
    exporting = being_exported()
    if exporting and torch.onnx.is_in_onnx_export():
        from lstmlab.nn.compiler.exported import exported_scan  # imports much of torch's compiler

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
            raise Unsupported("its kernels are not yet proven on a GPU. Set LSTMLAB_BACKEND=fused to try them")
    except Unsupported as cause:
        decline(step, str(cause))
    else:
        if states[0].shape[0] > 0:
            return fused_scan(kernels, step, weights, inputs, states, reverse, decline)
    return reference_scan(step, weights, inputs, states, reverse)


def source(step: Step, weights: Values, inputs: int, width: int, emitted: bool) -> str:
    like = next(iter(weights.values()), torch.empty(0))
    try:
        kernels = kernels_for(step, weights, {"x": like.new_empty(1, 1, inputs)}, [like.new_empty(1, width)])
    except Unsupported as cause:
        raise UserError(f"{type(step.cell).__name__} has no generated source: {cause}.") from None
    return kernels.source() if emitted else str(kernels.program)


def _warn(step: Step, cause: str) -> None:
    message = f"{type(step.cell).__name__} runs on the slower reference loop: {cause}."
    if message not in _warned:
        _warned.add(message)
        warnings.warn(f'{message} If that is meant, pass backend="reference" or set LSTMLAB_BACKEND.', stacklevel=2)


def _refuse(step: Step, cause: str) -> None:
    raise UserError(f'{type(step.cell).__name__} cannot run with backend="fused": {cause}. Use backend="auto".')
