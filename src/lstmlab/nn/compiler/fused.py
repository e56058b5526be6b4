"""A whole scan as one operation of autograd, whichever emitter made its kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from lstmlab.cells.contract import Values
from lstmlab.nn.compiler.program import Program
from lstmlab.nn.compiler.reference import reference_scan
from lstmlab.nn.compiler.step import Scanned, Step


class Tape(NamedTuple):
    """What a forward pass leaves for its backward pass. Autograd holds the tensors, and frees them."""

    tensors: Sequence[Tensor]
    note: Any = None


class Kernels(Protocol):
    """What an emitter makes of a Program. Tensors are float32, in the Program's order, and of any strides."""

    program: Program

    def source(self) -> str: ...

    def forward(
        self, inputs: Sequence[Tensor], states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool, record: bool
    ) -> tuple[list[Tensor], list[Tensor], Tape]:
        """The outputs, the final states and, if `record`, a tape for `backward`."""

    def backward(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        reverse: bool,
        tape: Tape,
        d_results: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        """From the gradients of the outputs and final states, those of the inputs, initial states and weights.

        None stands for zeros, or for a gradient that is not `wanted`. At least one of `d_results` is a tensor.
        """


class _Call(NamedTuple):
    kernels: Kernels
    step: Step
    reverse: bool
    decline: Callable[[Step, str], None]

    def split(self, tensors: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]]:
        """The inputs, the states and the weights."""
        inputs, states = len(self.kernels.program.inputs), len(self.kernels.program.states)
        return tensors[:inputs], tensors[inputs : inputs + states], tensors[inputs + states :]


def fused_scan(
    kernels: Kernels,
    step: Step,
    weights: Values,
    inputs: Values,
    states: Sequence[Tensor],
    reverse: bool,
    decline: Callable[[Step, str], None],
) -> Scanned:
    """As `reference_scan`. `decline` is told the cause if the backward pass has to fall back on that loop."""
    ordered = list(map(weights.__getitem__, kernels.program.weight_names))
    if torch.is_grad_enabled():
        tensors = [*inputs.values(), *states, *ordered]
        if torch._C._any_requires_grad(*tensors):
            results = _Scan.apply(_Call(kernels, step, reverse, decline), *tensors)
            return results[: len(step.outputs)], results[len(step.outputs) :]
    return kernels.forward(list(inputs.values()), states, ordered, reverse, record=False)[:2]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs, final, tape = call.kernels.forward(*call.split(tensors), call.reverse, record=True)
        ctx.call, ctx.count, ctx.note = call, len(tensors), tape.note
        ctx.save_for_backward(*tensors, *tape.tensors)
        ctx.set_materialize_grads(False)
        return *outputs, *final

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved, wanted = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        tensors, tape = saved[: ctx.count], Tape(saved[ctx.count :], ctx.note)
        # The gradient of `sgn` is a tensor of zeros that has no memory behind it.
        d_results = tuple([None if d is None or d._is_zerotensor() else d for d in d_results])
        given = [d for d in d_results if d is not None]
        if not given:
            return (None,) * (1 + ctx.count)
        if torch.is_grad_enabled() or not all(map(torch._C._has_storage, given)):
            call.decline(call.step, "the kernels give neither second derivatives nor batched gradients")
            return None, *_backward_by_reference(call, tensors, d_results, wanted)
        inputs, _, weights = call.split(tensors)
        return None, *call.kernels.backward(inputs, weights, call.reverse, tape, d_results, wanted)


def _backward_by_reference(
    call: _Call, tensors: Sequence[Tensor], d_results: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    program, create_graph = call.kernels.program, torch.is_grad_enabled()
    with torch.enable_grad():
        tensors = [tensor.view_as(tensor) for tensor in tensors]  # so that one passed twice is not counted twice
        inputs, states, weights = call.split(tensors)
        outputs, final = reference_scan(
            call.step,
            dict(zip(program.weight_names, weights, strict=True)),
            {node.label: tensor for node, tensor in zip(program.inputs, inputs, strict=True)},
            states,
            call.reverse,
        )
    reached = [(r, d) for r, d in zip([*outputs, *final], d_results, strict=True) if d is not None and r.requires_grad]
    results, seeds = [result for result, _ in reached], [seed for _, seed in reached]
    leaves = [tensor for tensor, wants in zip(tensors, wanted, strict=True) if wants]
    found = iter(torch.autograd.grad(results, leaves, seeds, create_graph=create_graph, allow_unused=True))
    return [next(found) if wants else None for wants in wanted]
