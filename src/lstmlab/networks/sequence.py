"""A recurrent network with an answer at every step."""

from bisect import bisect

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.nn.recurrent import Recurrent


class SequenceNetwork(nn.Module):
    """Recurrent layers and a linear read-out. It reads numbers [batch, steps, inputs] or symbols [batch, steps].

    Args:
        inputs, outputs: Their names, from the data.
        prior: The best constant answer. The read-out starts there, so that no unit is spent on making a constant.
        max_weights: Replaces `hidden_size` with the widest that keeps the network within this many weights.
        dropout: After each recurrent layer.
        input_noise: The deviation of Gaussian noise added to the input in training.
    """

    def __init__(
        self,
        inputs: list[str],
        outputs: list[str],
        prior: list[float],
        cell: str | Cell = "lstm",
        hidden_size: int = 32,
        num_layers: int = 1,
        max_weights: int | None = None,
        dropout: float = 0.0,
        input_noise: float = 0.0,
    ) -> None:
        super().__init__()

        def parts(width: int) -> tuple[Recurrent, nn.Linear]:
            recurrent = Recurrent(cell, len(inputs), width, num_layers, batch_first=True, dropout=dropout)
            return recurrent, nn.Linear(recurrent.output_size, len(outputs))

        def weights(width: int) -> int:
            with torch.random.fork_rng(devices=[]):
                return sum(weight.numel() for part in parts(width) for weight in part.parameters())

        if max_weights is not None:
            too_wide = 1
            while weights(too_wide) <= max_weights:
                too_wide *= 2
            hidden_size = bisect(range(1, too_wide), max_weights, key=weights)
            if not hidden_size:
                raise ValueError(f"Even one unit has more than {max_weights} weights. Raise max_weights.")
        self.recurrent, self.head = parts(hidden_size)
        self.head.bias = nn.Parameter(torch.tensor(prior))
        self.dropout = nn.Dropout(dropout)
        self.input_noise = input_noise

    def encode(self, x: Tensor) -> Tensor:
        """What the recurrent layers read, [batch, steps, inputs]."""
        if not x.is_floating_point():
            x = nn.functional.one_hot(x, self.recurrent.input_size).to(self.head.weight.dtype)
        return x + self.input_noise * torch.randn_like(x) if self.training and self.input_noise else x

    def forward(self, x: Tensor, steps: Tensor | None = None) -> Tensor:
        """[batch, steps, outputs], or a row for each step that the mask `steps` picks."""
        hidden, _ = self.recurrent(self.encode(x))
        if steps is not None:
            sequence, step = steps.nonzero(as_tuple=True)
            # Recurrent's output lies in memory step by step, so this view of it copies nothing.
            hidden = hidden.transpose(0, 1).flatten(0, 1).index_select(0, step * len(x) + sequence)
        return self.head(self.dropout(hidden))
