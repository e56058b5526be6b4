"""Runs a step over time, in the fused kernels or in the reference loop, and shows the kernels to autograd."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, cast, get_args

import torch
from torch import Tensor

from lstmlab.cells.contract import Values
from lstmlab.errors import UserError, unknown
from lstmlab.nn.compiler.graph import Unsupported
from lstmlab.nn.compiler.guards import kernels_for
from lstmlab.nn.compiler.program import Kernels
from lstmlab.nn.compiler.step import Scanned, Step, onnx_scan, reference_scan
from lstmlab.nn.internals import is_batched, is_symbolic_zero, under_a_dispatch_mode

Backend = Literal["auto", "reference", "fused"]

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
    step: Step,
    weights: Values,
    inputs: Values,
    states: Sequence[Tensor],
    reverse: bool,
    backend: Backend,
    bfloat16: bool = False,
) -> Scanned:
    """Runs a step over time; see `reference_scan`. `bfloat16` lets the kernels' matrix products round to that type."""
    device = "cpu" if states[0].is_cpu else states[0].device.type
    if (device == "cpu" or torch.amp.is_autocast_available(device)) and torch.is_autocast_enabled(device):
        # A state is a long sum, which half precision would ruin. It keeps the precision of the weights.
        dtype = next(iter(weights.values()), states[0]).dtype
        inputs, states = {name: x.to(dtype) for name, x in inputs.items()}, [state.to(dtype) for state in states]
        bfloat16 = torch.get_autocast_dtype(device) == torch.bfloat16
        with torch.autocast(device, enabled=False):
            return scan(step, weights, inputs, states, reverse, backend, bfloat16)
    exporting = torch.compiler.is_exporting()
    if exporting and torch.onnx.is_in_onnx_export():
        return onnx_scan(step, weights, inputs, states, reverse)
    if backend == "reference" or exporting or torch.jit.is_tracing() or states[0].shape[0] == 0:
        return reference_scan(step, weights, inputs, states, reverse)
    if torch.compiler.is_compiling() or under_a_dispatch_mode():
        from lstmlab.nn.compiler.custom_op import captured_scan  # imports torch's compiler

        return captured_scan(step, weights, inputs, states, reverse, backend, bfloat16)
    decline = decliner(backend)
    try:
        kernels = kernels_for(step, weights, inputs, states, bfloat16, insist=backend == "fused")
    except Unsupported as cause:
        decline(step, str(cause))
        return reference_scan(step, weights, inputs, states, reverse)
    program = kernels.program
    generator = torch.get_rng_state() if program.noise else None
    sequences, ordered = with_noise(kernels, inputs, reverse), list(map(weights.__getitem__, program.weight_names))
    tensors = [*sequences, *states, *ordered]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        results = _Scan.apply(_Call(kernels, step, weights, reverse, decline, generator), *tensors)
        return results[: len(step.outputs)], results[len(step.outputs) :]
    return kernels.forward(sequences, states, ordered, reverse, record=False)[:2]


def with_noise(kernels: Kernels, inputs: Values, reverse: bool) -> list[Tensor]:
    """The inputs, then the step's random numbers: the very ones that the reference loop would draw on a CPU."""
    if not (program := kernels.program).noise:
        return list(inputs.values())
    x = inputs["x"]
    steps, batch, _ = x.shape
    sizes = [batch * noise.node.width for noise in program.noise]
    kinds = {(method, arguments) for _, method, arguments in program.noise}
    if kinds == {("uniform_", ())}:  # one call gives the same numbers as many
        drawn = kernels.uniform(steps * sum(sizes), x.device).view(steps, -1)
    else:
        drawn = x.new_empty(steps, sum(sizes))
        for parts in zip(*(part.unbind() for part in drawn.split(sizes, dim=1)), strict=True):
            for part, (_, method, arguments) in zip(parts, program.noise, strict=True):
                getattr(part, method)(*arguments)
    parts = (drawn.flip(0) if reverse else drawn).split(sizes, dim=1)
    return [*inputs.values(), *(part.view(steps, batch, -1) for part in parts)]


def decliner(backend: str) -> Callable[[Step, str], None]:
    """What tells the user why the kernels cannot run: an error for "fused", and otherwise one warning."""
    return _refuse if backend == "fused" else _warn


def _warn(step: Step, cause: str) -> None:
    message = f"{type(step.cell).__name__} runs on the slower reference loop: {cause}."
    if message not in _warned:
        _warned.add(message)
        warnings.warn(f'{message} If that is meant, pass backend="reference" or set LSTMLAB_BACKEND.', stacklevel=2)


def _refuse(step: Step, cause: str) -> None:
    raise UserError(f'{type(step.cell).__name__} cannot run with backend="fused": {cause}. Use backend="auto".')


class _Call(NamedTuple):
    kernels: Kernels
    step: Step
    weights: Values
    reverse: bool
    decline: Callable[[Step, str], None]
    generator: Tensor | None  # the state of torch's generator before the noise was drawn

    def split(self, tensors: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """The inputs, the states and the weights."""
        inputs, states = len(self.kernels.program.inputs), len(self.kernels.program.states)
        return tensors[:inputs], tensors[inputs : inputs + states], tensors[inputs + states :]


class _Scan(torch.autograd.Function):
    """A whole scan as one operation of autograd. It costs less to call than the custom operator does."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs, final, tape = call.kernels.forward(*call.split(tensors), call.reverse, record=True)
        ctx.call = call
        ctx.save_for_backward(*tensors, tape)
        ctx.set_materialize_grads(False)
        return *outputs, *final

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        call, (*tensors, tape), wanted = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        d_results = tuple([None if d is None or is_symbolic_zero(d) else d for d in d_results])
        given = [d for d in d_results if d is not None]
        if not given:
            return (None,) * (1 + len(tensors))
        if torch.is_grad_enabled() or any(map(is_batched, given)):
            call.decline(call.step, "the kernels give neither second derivatives nor batched gradients")
            return None, *_backward_by_reference(call, tensors, d_results, wanted)
        inputs, _, weights = call.split(tensors)
        return None, *call.kernels.backward(inputs, weights, call.reverse, tape, d_results, wanted)


def _backward_by_reference(
    call: _Call, tensors: Sequence[Tensor], d_results: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    program, create_graph = call.kernels.program, torch.is_grad_enabled()
    with torch.enable_grad(), torch.random.fork_rng([]), torch.autocast(tensors[0].device.type, enabled=False):
        if call.generator is not None:
            torch.set_rng_state(call.generator)
        tensors = [tensor.view_as(tensor) for tensor in tensors]  # so that one passed twice is not counted twice
        inputs, states, weights = call.split(tensors)
        given = program.inputs[: len(program.inputs) - len(program.noise)]
        outputs, final = reference_scan(
            call.step,
            call.weights | dict(zip(program.weight_names, weights, strict=True)),
            {node.label: tensor for node, tensor in zip(given, inputs, strict=False)},
            states,
            call.reverse,
        )
    reached = [(r, d) for r, d in zip([*outputs, *final], d_results, strict=True) if d is not None and r.requires_grad]
    results, seeds = [result for result, _ in reached], [seed for _, seed in reached]
    leaves = [tensor for tensor, wants in zip(tensors, wanted, strict=True) if wants]
    found = iter(torch.autograd.grad(results, leaves, seeds, create_graph=create_graph, allow_unused=True))
    return [next(found) if wants else None for wants in wanted]
