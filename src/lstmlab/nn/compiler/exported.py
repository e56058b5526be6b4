"""A scan as one loop in an exported graph, which then has the same size for any number of steps."""

from collections.abc import Sequence

from torch import Tensor
from torch._higher_order_ops.scan import scan_op  # its wrapper `scan` would first trace the cell with Dynamo

from lstmlab.cells.contract import Values, Weights
from lstmlab.nn.compiler.step import Scanned, Step


def exported_scan(step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool) -> Scanned:
    """As `reference_scan`. It becomes ONNX's Scan, with the cell's own step as the body."""
    count, first_weight = len(states), len(states) + len(inputs)

    def body(*tensors: Tensor) -> list[Tensor]:
        w = Weights(dict(zip(weights, tensors[first_weight:], strict=True)))
        outputs, new_states = step(w, dict(zip(inputs, tensors[count:first_weight], strict=True)), tensors[:count])
        return [value.clone() for value in (*new_states, *outputs)]  # the operator allows no two to be one tensor

    def ordered(sequences: Sequence[Tensor]) -> list[Tensor]:
        return [sequence.flip(0) if reverse else sequence for sequence in sequences]

    initial = [state.detach().clone() for state in states]
    sequences = ordered([sequence.detach() for sequence in inputs.values()])
    results = scan_op(body, initial, sequences, tuple(weight.detach() for weight in weights.values()))
    return ordered(results[count:]), results[:count]
