"""From the calls that a recurrent module received to one batch of sequences, for a `Recurrent` that equals it."""

from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

from lstmlab.nn.recurrent import Recurrent, RecurrentState

_MOST_STEPS, _MOST_SEQUENCES, _MOST_STATE_VALUES = 1000, 64, 4_000_000


class Call(NamedTuple):
    result: Any
    input: Any
    hx: Any = None
    lengths: Any = None


class Sequences(NamedTuple):
    """A layer that takes batches steps first, and one such batch."""

    layer: Recurrent
    x: Tensor
    state: RecurrentState | None
    lengths: Tensor


def sequences_of(module: Any, calls: list[Call]) -> Sequences:
    """The first call, joined with those that go on from its final state, and cut to a size that is quick to study."""
    is_cell = isinstance(module, nn.RNNCellBase)
    first, state, lengths = calls[0].input, calls[0].hx, calls[0].lengths
    chain = calls[:1]
    for call in calls[1:] if lengths is None and isinstance(first, Tensor) else ():
        final = chain[-1].result if is_cell else chain[-1].result[1]
        if list(map(id, tree_leaves(call.hx))) == list(map(id, tree_leaves(final))):
            chain.append(call)
    pieces = [call.input[None] if is_cell else call.input for call in chain]
    if is_cell:
        module, state = _as_layer(module), tree_map_only(Tensor, lambda part: part[None], state)

    if isinstance(first, PackedSequence):
        x, lengths = pad_packed_sequence(first)
    elif pieces[0].dim() == 2:
        x, state = torch.cat(pieces)[:, None], tree_map_only(Tensor, lambda part: part[:, None], state)
    else:
        x = torch.cat(pieces, 1).transpose(0, 1) if module.batch_first else torch.cat(pieces)
    return _cut(_steps_first(module), x[:_MOST_STEPS], state, lengths)


def _cut(layer: Recurrent, x: Tensor, state: RecurrentState | None, lengths: Any) -> Sequences:
    lengths = torch.full((x.shape[1],), len(x)) if lengths is None else torch.as_tensor(lengths).clamp(max=len(x))
    affordable = _MOST_STATE_VALUES // (len(x) * layer.hidden_size * len(layer.layers))
    rows = lengths.nonzero()[: min(max(affordable, 1), _MOST_SEQUENCES), 0]
    state = tree_map_only(Tensor, lambda part: part[:, rows], state)
    return Sequences(layer, x[: int(lengths[rows].max()), rows], state, lengths[rows])


def _as_layer(cell: nn.RNNCellBase) -> nn.RNNBase:
    sizes: dict[str, Any] = {"input_size": cell.input_size, "hidden_size": cell.hidden_size, "bias": cell.bias}
    if isinstance(cell, nn.RNNCell):
        layer: nn.RNNBase = nn.RNN(nonlinearity=cell.nonlinearity, **sizes)
    else:
        layer = nn.LSTM(**sizes) if isinstance(cell, nn.LSTMCell) else nn.GRU(**sizes)
    layer.load_state_dict({f"{name}_l0": weight for name, weight in cell.state_dict().items()}, assign=True)
    return layer


def _steps_first(module: Any) -> Recurrent:
    """On the reference loop: for one batch, compiling a kernel would take longer than it saves."""
    layer = copy(module) if isinstance(module, Recurrent) else Recurrent.from_torch(module)
    layer.batch_first, layer.backend = False, "reference"
    return layer
