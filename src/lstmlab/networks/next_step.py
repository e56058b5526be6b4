"""A recurrent network that predicts a series' next row as a change from the current one."""

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.nn.dropout import dropout
from lstmlab.nn.recurrent import Recurrent


def to_working_scale(values: Tensor, relative: bool) -> Tensor:
    """asinh is the logarithm for large values, so differences become growth rates; unlike it, it is finite at zero."""
    return values.asinh() if relative else values


class ChangePredictor(nn.Module):
    """Takes and returns the data's own units: the scaling is part of the network.

    Args:
        relative: Read growth rates only. For series such as prices, whose level leaves the range seen in training.
        level_mean, level_scale, change_scale: For each column, from the training rows, on the working scale.
    """

    def __init__(
        self,
        level_mean: list[float],
        level_scale: list[float],
        change_scale: list[float],
        relative: bool = False,
        cell: str | Cell = "lstm",
        hidden_size: int = 64,
        num_layers: int = 1,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.relative = relative
        self.level_mean = nn.Buffer(torch.tensor(level_mean))
        self.level_scale = nn.Buffer(torch.tensor(level_scale))
        self.change_scale = nn.Buffer(torch.tensor(change_scale))
        columns = len(level_mean)
        inputs = columns if relative else 2 * columns
        self.recurrent = Recurrent(cell, inputs, hidden_size, num_layers, dropout=dropout)
        self.head = nn.Linear(self.recurrent.output_size, columns)
        nn.init.zeros_(self.head.weight)  # untrained, it forecasts the last value
        nn.init.zeros_(self.head.bias)

    def changes(self, rows: Tensor) -> Tensor:
        """[batch, steps, columns] to the scaled changes between them, [batch, steps - 1, columns]."""
        working = to_working_scale(rows, self.relative)
        return (working[:, 1:] - working[:, :-1]) / self.change_scale

    def next_changes(self, rows: Tensor) -> Tensor:
        """The scaled change that follows each row from the second on, [batch, steps - 1, columns]."""
        inputs = self.changes(rows)
        if not self.relative:
            inputs = torch.cat([inputs, (rows[:, 1:] - self.level_mean) / self.level_scale], dim=-1)
        hidden, _ = self.recurrent(inputs.transpose(0, 1))  # time first, as the kernels store it: nothing is copied
        return self.head(dropout(hidden, self.recurrent.dropout, self.training)).transpose(0, 1)

    def forward(self, rows: Tensor) -> Tensor:
        """The row after each window, [batch, columns]."""
        following = to_working_scale(rows[:, -1], self.relative) + self.next_changes(rows)[:, -1] * self.change_scale
        return following.sinh() if self.relative else following
