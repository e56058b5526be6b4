"""Our weights as those of torch's LSTM, GRU and RNN, and back. On CUDA that lets cuDNN run a whole stack of layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lstmlab.cells import GRU, LSTM, RNN
from lstmlab.cells.contract import Cell, Values
from lstmlab.errors import UserError
from lstmlab.nn.compiler.guards import require_like
from lstmlab.nn.internals import under_a_transform

DEVICE = "cuda"
MOST_STEPS = 65_535  # cuDNN refuses more


class Builtin(NamedTuple):
    """One of torch's functions and, gate by gate in its order, our maps that read the input and the state."""

    function: Callable
    on_input: list[str]
    on_state: list[str]


# A subclass may have changed the step, so only the exact class counts.
BUILTINS: dict[tuple[type[Cell], str | None], Builtin] = {
    (LSTM, None): Builtin(torch.lstm, list("ifzo"), list("ifzo")),
    (GRU, None): Builtin(torch.gru, ["r", "z", "n"], ["r", "z", "hn"]),
    (RNN, "tanh"): Builtin(torch.rnn_tanh, ["h"], ["h"]),
    (RNN, "relu"): Builtin(torch.rnn_relu, ["h"], ["h"]),
}


def builtin_for(cell: Cell, x: Tensor) -> Builtin | None:
    """The function of torch that can run this cell over this input, if there is one."""
    if x.device.type != DEVICE or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return None
    if x.numel() == 0 or len(x) > MOST_STEPS or under_a_transform():
        return None
    return BUILTINS.get((type(cell), cell.activation if isinstance(cell, RNN) else None))


def run_stack(
    builtin: Builtin,
    layers: list[Values],
    x: Tensor,
    initial: list[Sequence[Tensor]],
    active: Tensor | None,
    dropout: float,
    directions: int,
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The output [steps, batch, features] and the final states. `layers` and `initial` go by layer and direction."""
    dtype, device = next(iter(layers[0].values())).dtype, x.device.type
    if not torch.is_autocast_enabled(device):
        require_like(layers[0], [x], initial[0])
    with torch.autocast(device, enabled=False):  # as in the scan, recurrence keeps the precision of its weights
        x, states = x.to(dtype), [torch.stack(state).to(dtype) for state in zip(*initial, strict=True)]
        weights = _in_one_buffer([_as_torch(builtin, layer) for layer in layers])
        # cuDNN gives gradients only in its training mode, and drops out only in that mode.
        train = torch.is_grad_enabled() or dropout > 0
        options = weights, True, len(layers) // directions, dropout, train, directions == 2
        if active is None:
            output, *final = builtin.function(x, _bare(states), *options, False)
            return output, tuple(final)

        # torch cannot pack an empty sequence. It gets one step, whose results are thrown away.
        packed = pack_padded_sequence(x, active.sum((0, 2)).clamp(min=1).cpu(), enforce_sorted=False)
        hx = _bare([state[:, packed.sorted_indices].contiguous() for state in states])
        data, *final = builtin.function(packed.data, packed.batch_sizes, hx, *options)
        output, _ = pad_packed_sequence(packed._replace(data=data), total_length=len(x))
        final = [new[:, packed.unsorted_indices].where(active[0], old) for new, old in zip(final, states, strict=True)]
        return output.where(active, 0), tuple(final)


def _bare(states: list[Tensor]) -> list[Tensor] | Tensor:
    return states if len(states) > 1 else states[0]


def _as_torch(builtin: Builtin, weights: Values) -> list[Tensor]:
    """torch's two matrices and two biases. A map that reads both the input and the state has one bias."""
    first = weights[f"W_{builtin.on_input[0]}"]
    rows, width = first.shape
    zeros = first.new_zeros(width)
    return [
        torch.cat([weights[f"W_{name}"][: rows - width].T for name in builtin.on_input]),
        torch.cat([weights[f"W_{name}"][-width:].T for name in builtin.on_state]),
        torch.cat([weights.get(f"b_{name}", zeros) for name in builtin.on_input]),
        torch.cat(
            [zeros if name in builtin.on_input else weights.get(f"b_{name}", zeros) for name in builtin.on_state]
        ),
    ]


def _in_one_buffer(layers: list[list[Tensor]]) -> list[Tensor]:
    """The same tensors as cuDNN keeps them, all matrices before all biases. Otherwise torch copies them and warns."""
    tensors = [tensor for layer in layers for tensor in layer]
    stored = sorted(tensors, key=Tensor.dim, reverse=True)
    pieces = torch.cat([tensor.flatten() for tensor in stored]).split([tensor.numel() for tensor in stored])
    moved = dict(zip(stored, pieces, strict=True))
    return [moved[tensor].view_as(tensor) for tensor in tensors]


def cell_of(module: nn.RNNBase) -> Cell:
    if not isinstance(module, nn.LSTM | nn.GRU | nn.RNN):
        raise UserError(f"from_torch takes a torch.nn.LSTM, GRU or RNN, not {type(module).__name__}.")
    if module.proj_size:
        raise UserError("Recurrent has no proj_size. Use lstmlab.nn.LSTM, or lstmlab.accelerate(module).")
    if isinstance(module, nn.RNN):
        return RNN(module.nonlinearity)
    return LSTM() if isinstance(module, nn.LSTM) else GRU()


@torch.enable_grad()  # so that a weight requires a gradient if any of its parts does
def weights_of(module: nn.RNNBase) -> list[Values]:
    """The module's weights under our names, for each layer and direction."""
    gates = {"LSTM": "ifzo", "GRU": "rzn"}.get(module.mode, "h")
    layers = []
    for tensors in module.all_weights:
        weights: Values = {}
        for gate, *parts in zip(gates, *(tensor.chunk(len(gates)) for tensor in tensors), strict=True):
            on_x, on_h, *biases = parts
            if gate == "n":  # the GRU's reset gate stands between the two halves
                weights |= {"W_n": on_x.T, "W_hn": on_h.T, **dict(zip(["b_n", "b_hn"], biases, strict=False))}
                continue
            weights[f"W_{gate}"] = torch.cat([on_x, on_h], dim=1).T
            if biases:
                weights[f"b_{gate}"] = biases[0] + biases[1]
        layers.append(weights)
    return layers
