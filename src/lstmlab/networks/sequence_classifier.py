"""A recurrent network that gives one label to a whole sequence."""

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.networks.mlp import Standardise
from lstmlab.nn.recurrent import Recurrent, RecurrentState


class SequenceClassifier(nn.Module):
    """Reads forwards only, so a live stream gets the same answer as the whole sequence.

    Args:
        input_noise: The deviation of the noise added to the scaled inputs in training. A regression, which has
            one output, gets none: noise would pull its predictions towards the mean.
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
        input_mean: list[float] | None = None,
        input_scale: list[float] | None = None,
    ) -> None:
        super().__init__()
        self.input_noise = input_noise if num_classes > 1 else 0.0
        self.standardise = Standardise(input_mean, input_scale)
        self.recurrent = Recurrent(cell, input_size, hidden_size, num_layers, dropout=dropout, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.recurrent.output_size, num_classes))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """x is [batch, steps, input_size], or images whose pixels are read `input_size` at a time."""
        if x.dim() > 3:
            x = x.flatten(1).unflatten(1, (-1, self.recurrent.input_size))
        x = self.standardise(x)
        if self.training and self.input_noise:
            x = x + self.input_noise * torch.randn_like(x)
        _, state = self.recurrent(x, lengths=lengths)
        return self.head((state if isinstance(state, Tensor) else state[0])[-1])

    def step(self, x: Tensor, state: RecurrentState | None = None) -> tuple[Tensor, RecurrentState]:
        """The logits of the sequence so far, given its newest step [batch, input_size]."""
        output, state = self.recurrent.step(self.standardise(x), state)
        return self.head(output), state
