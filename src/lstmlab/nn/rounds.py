"""A loop over a module's own method that stays one loop in an ONNX file, however many rounds it has."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lstmlab.nn.internals import being_exported, loop_operator

Round = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]], tuple[Sequence[Tensor], Tensor]]


def run_rounds(
    owner: nn.Module, call: Round, carried: Sequence[Tensor], each: Sequence[Tensor], fixed: Sequence[Tensor]
) -> Tensor:
    """The stacked outputs of `carried, output = call(carried, one row of each, fixed)`.

    `call` may read no tensors but those arguments and the owner's weights.
    """
    if being_exported() and torch.onnx.is_in_onnx_export():
        return _exported(_Method(owner, call), carried, each, fixed)
    outputs = []
    for row in zip(*each, strict=True):
        carried, output = call(carried, row, fixed)
        outputs.append(output)
    return torch.stack(outputs)


class _Method(nn.Module):
    """`functional_call` lends weights only to a module's `forward`."""

    def __init__(self, owner: nn.Module, call: Round) -> None:
        super().__init__()
        self.owner, self.forward = owner, call


def _exported(method: _Method, carried: Sequence[Tensor], each: Sequence[Tensor], fixed: Sequence[Tensor]) -> Tensor:
    weights = dict(method.named_parameters()) | dict(method.named_buffers())
    groups = [carried, each, fixed, weights.values()]

    def body(*tensors: Tensor) -> list[Tensor]:
        given = iter(tensors)
        *arguments, lent = ([next(given) for _ in group] for group in groups)
        new, output = torch.func.functional_call(method, dict(zip(weights, lent, strict=True)), tuple(arguments))
        return [*new, output]

    return loop_operator(body, carried, each, [*fixed, *weights.values()])[-1]
