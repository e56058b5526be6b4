"""A recurrent network that gives one class to a whole sequence."""

from typing import Literal

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.networks.recurrent import Recurrent, RecurrentState
from lstmlab.networks.scaling import Standardise

StreamState = tuple[RecurrentState | None, Tensor | float, int]  # the layers' state, their outputs' sum, steps so far


class SequenceClassifier(nn.Module):
    """Reads forwards only, so a live stream gets the same answer as the whole sequence.

    Args:
        input_noise: The deviation of the noise added to the scaled inputs in training.
        pooling: Classify from the last step's output, or from the mean over all steps.
    """

    def __init__(
        self,
        input_size: int,
        num_classes: int,
        cell: str | Cell = "lstm",
        hidden_size: int = 64,
        num_layers: int = 1,
        dropout: float = 0.0,
        input_noise: float = 0.0,
        pooling: Literal["last", "mean"] = "last",
        input_mean: list[float] | None = None,
        input_scale: list[float] | None = None,
    ) -> None:
        super().__init__()
        self.input_noise, self.pooling = input_noise, pooling
        self.standardise = Standardise(input_mean, input_scale)
        self.recurrent = Recurrent(cell, input_size, hidden_size, num_layers, dropout=dropout, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_size, num_classes))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """x is [batch, steps, input_size], or images whose pixels are read `input_size` at a time."""
        if x.dim() > 3:
            x = x.flatten(1).unflatten(1, (-1, self.recurrent.input_size))
        x = self.standardise(x)
        if self.training and self.input_noise:
            x = x + self.input_noise * torch.randn_like(x)
        outputs, state = self.recurrent(x, lengths=lengths)
        if self.pooling == "last":
            return self.head((state if isinstance(state, Tensor) else state[0])[-1])
        return self.head(outputs.mean(1) if lengths is None else outputs.sum(1) / lengths[:, None])

    def step(self, x: Tensor, stream: StreamState | None = None) -> tuple[Tensor, StreamState]:
        """The logits of the sequence so far, given its newest step [batch, input_size]."""
        state, total, steps = stream or (None, 0.0, 0)
        output, state = self.recurrent.step(self.standardise(x), state)
        total, steps = output + total, steps + 1
        return self.head(output if self.pooling == "last" else torch.div(total, steps)), (state, total, steps)
