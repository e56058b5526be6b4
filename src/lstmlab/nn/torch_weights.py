"""How the weights of torch's LSTM, GRU and RNN map onto our cells."""

import torch
from torch import nn

from lstmlab.cells import GRU, LSTM, RNN
from lstmlab.cells.contract import Cell, Values
from lstmlab.errors import UserError


def cell_of(module: nn.RNNBase) -> Cell:
    if not isinstance(module, nn.LSTM | nn.GRU | nn.RNN):
        raise UserError(f"from_torch takes a torch.nn.LSTM, GRU or RNN, not {type(module).__name__}.")
    if module.proj_size:
        raise UserError("Recurrent has no proj_size: every state is hidden_size wide. Use an LSTM without it.")
    if isinstance(module, nn.RNN):
        return RNN(module.nonlinearity)
    return LSTM() if isinstance(module, nn.LSTM) else GRU()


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
