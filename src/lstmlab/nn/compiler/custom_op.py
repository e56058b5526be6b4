"""The fused scan as a torch custom operator, so that torch.compile and make_fx can put it in a graph.

The graph holds no more than a handle to the step. The kernels are found when it runs, under the usual guards.
"""

from collections.abc import Sequence
from operator import index
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lstmlab.cells.contract import Values
from lstmlab.errors import UserError
from lstmlab.nn.compiler.graph import Unsupported
from lstmlab.nn.compiler.guards import EMITTERS, checked_trace, kernels_for
from lstmlab.nn.compiler.scan import Backend, decliner, with_noise
from lstmlab.nn.compiler.step import BY_ID, Scanned, Step, check_lengths, reference_scan
from lstmlab.nn.compiler.trace import Signature


class _Captured(NamedTuple):
    step: Step
    inputs: tuple[str, ...]
    weights: tuple[str, ...]
    widths: tuple[int, ...]  # of the outputs

    def split(self, tensors: Sequence[Tensor]) -> tuple[Values, Values, Sequence[Tensor]]:
        """The weights, the inputs and the states."""
        inputs, weights = len(self.inputs), len(tensors) - len(self.weights)
        named = dict(zip(self.weights, tensors[weights:], strict=True))
        return named, dict(zip(self.inputs, tensors, strict=False)), tensors[inputs:weights]


_captured: dict[str, _Captured] = {}  # by handle; it holds the cell, so that no other object takes the cell's id


def captured_scan(
    step: Step,
    weights: Values,
    inputs: Values,
    states: Sequence[Tensor],
    reverse: bool,
    backend: Backend,
    bfloat16: bool,
) -> Scanned:
    """As `scan`. A step that cannot be fused goes into the graph operation by operation."""
    tensors = [*inputs.values(), *states, *weights.values()]
    shapes = (  # `index` fixes a size that torch.compile would leave symbolic
        tuple((name, index(x.shape[2])) for name, x in inputs.items()),
        tuple(tuple(map(index, state.shape[1:])) for state in states),
        tuple((name, tuple(map(index, weight.shape))) for name, weight in weights.items()),
    )
    float32 = all(tensor.dtype == torch.float32 for tensor in tensors)
    # Asking for an id makes torch.compile guard on the very object, and not on its class alone.
    identity = id(step.cell), 0 if step.holder is None else id(step.holder), step.outputs, step.training
    handle = _capture(identity, shapes, float32, tensors[0].device.type, backend)
    if not handle:
        return reference_scan(step, weights, inputs, states, reverse)
    record = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    *results, _ = torch.ops.lstmlab.scan(handle, tensors, reverse, bfloat16, record)
    return results[: len(step.outputs)], results[len(step.outputs) :]


@torch.compiler.assume_constant_result
def _capture(identity: tuple, shapes: tuple, float32: bool, device: str, backend: str) -> str:
    """The step's handle, which is empty if it cannot be fused."""
    cell, holder, outputs, training = identity
    step = Step(BY_ID[cell], outputs, training, BY_ID[holder] if holder else None)
    signature = Signature(dict(shapes[0]), shapes[1], dict(shapes[2]))
    handle = f"{type(step.cell).__name__} {hash((identity, shapes)):x}"
    try:
        if not float32 or device not in EMITTERS:
            raise Unsupported("the kernels take float32 tensors on a CPU or a CUDA GPU")
        if handle not in _captured:
            widths = tuple(node.width for node in checked_trace(step, signature, batch=3)[0].outputs)
            _captured[handle] = _Captured(step, tuple(signature.inputs), tuple(signature.weights), widths)
    except Unsupported as cause:
        decliner(backend)(step, str(cause))
        return ""
    return handle


@torch.library.custom_op("lstmlab::scan", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def _scan(handle: str, tensors: list[Tensor], reverse: bool, bfloat16: bool, record: bool) -> list[Tensor]:
    """The outputs, the final states, and a ticket whose storage carries the tape, which has no fixed size."""
    step, (weights, inputs, states) = _captured[handle].step, _captured[handle].split(tensors)
    try:
        kernels = kernels_for(step, weights, inputs, states, bfloat16)
    except Unsupported as cause:
        name = type(step.cell).__name__
        raise UserError(f'{name} was captured as a kernel, but now {cause}. Use backend="reference".') from None
    sequences = with_noise(kernels, inputs, reverse)
    ordered = [weights[name] for name in kernels.program.weight_names]
    outputs, final, tape = kernels.forward(sequences, states, ordered, reverse, record)
    ticket = states[0].new_empty(1)
    if record:
        vars(ticket.untyped_storage())["recorded"] = kernels, sequences[len(inputs) :], tape
    return [*outputs, *final, ticket]


@_scan.register_fake
def _(handle: str, tensors: list[Tensor], *_: bool) -> list[Tensor]:
    x, states = tensors[0], _captured[handle].split(tensors)[2]
    outputs = [x.new_empty(*x.shape[:2], width) for width in _captured[handle].widths]
    return [*outputs, *(x.new_empty(state.shape) for state in states), x.new_empty(1)]


@torch.library.custom_op("lstmlab::scan_backward", mutates_args=())
def _scan_backward(
    handle: str, tensors: list[Tensor], reverse: bool, ticket: Tensor, d_results: list[Tensor], wanted: list[bool]
) -> list[Tensor]:
    """The wanted gradients."""
    kernels, noise, tape = vars(ticket.untyped_storage())["recorded"]
    (weights, inputs, states), names = _captured[handle].split(tensors), kernels.program.weight_names
    given = len(inputs) + len(states)
    wants = [*wanted[: len(inputs)], *[False] * len(noise), *wanted[len(inputs) : given], *[True] * len(names)]
    found = kernels.backward([*inputs.values(), *noise], [weights[n] for n in names], reverse, tape, d_results, wants)
    del found[len(inputs) : len(inputs) + len(noise)]
    by_name: Values = {}
    for name, gradient in zip(names, found[given:], strict=True):
        if gradient is not None:
            by_name[name] = by_name[name] + gradient if name in by_name else gradient
    gradients = zip([*found[:given], *map(by_name.get, weights)], tensors, wanted, strict=True)
    return [tensor.new_zeros(tensor.shape) if g is None else g.contiguous() for g, tensor, wants in gradients if wants]


@_scan_backward.register_fake
def _(handle: str, tensors: list[Tensor], reverse: bool, ticket: Tensor, _: list, wanted: list[bool]) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor, wants in zip(tensors, wanted, strict=True) if wants]


def _remember(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
    ctx.handle, tensors, ctx.reverse, *_ = inputs
    ctx.wanted = [tensor.requires_grad for tensor in tensors]
    ctx.save_for_backward(*tensors, output[-1])


def _differentiate(ctx: Any, d_results: list[Tensor]) -> tuple:
    *tensors, ticket = ctx.saved_tensors
    found = iter(_scan_backward(ctx.handle, tensors, ctx.reverse, ticket, d_results[:-1], ctx.wanted))
    return None, [next(found) if wants else None for wants in ctx.wanted], None, None, None


_scan.register_autograd(_differentiate, setup_context=_remember)


@torch.library.custom_op("lstmlab::checked_lengths", mutates_args=())
def captured_lengths(lengths: Tensor, steps: int, batch: int) -> Tensor:
    """Checks the lengths when the graph runs, since they have no values while it is captured."""
    check_lengths(lengths, steps, batch)
    return lengths.clone()


captured_lengths.register_fake(lambda lengths, steps, batch: torch.empty_like(lengths))
