"""The recurrent part of a forecaster, which learns what the linear path gets wrong."""

import math

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.networks.recurrent import Recurrent

PAST_PATCHES = 8


class Corrector(nn.Module):
    """Reads the window and then the linear path's draft, several rows (a patch) to a step, and corrects the draft.

    It sees values relative to the window's own level and noise, so it keeps working wherever a trend leads.
    Direct forecasts correct the whole horizon in one pass. Recursive ones read back each corrected patch.
    """

    def __init__(
        self,
        cell: str | Cell,
        hidden_size: int,
        num_layers: int,
        recursive: bool,
        window: int,
        horizon: int,
        seasons: list[int],
        targets: int,
        inputs: int,
        known: int,
        waves: int,
    ) -> None:
        super().__init__()
        self.patch = min(math.ceil(horizon / (24 if recursive else 2)), window)
        self.behind = min(PAST_PATCHES * (2 if self.patch < 3 else 1), window // self.patch)
        self.ahead = math.ceil(horizon / self.patch)
        self.recursive = recursive
        self.lags = sorted({*(seasons or [1]), *([self.patch] if recursive else [])})
        size = self.patch * (targets * (1 + len(self.lags)) + inputs + known) + waves + 3 * targets + 1
        self.recurrent = Recurrent(cell, size, hidden_size, num_layers, batch_first=True)
        output = nn.Linear(2 * hidden_size, self.patch * targets)
        self.head = nn.Sequential(nn.Linear(hidden_size + size, 2 * hidden_size), nn.ReLU(), output)
        nn.init.zeros_(output.weight)  # training starts from the linear path
        nn.init.zeros_(output.bias)

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor, draft: Tensor, noise: Tensor) -> Tensor:
        """The correction, [B, horizon, targets]."""
        window, (_, horizon, targets) = past.shape[1], draft.shape
        first, patches = window - self.behind * self.patch, self.behind + self.ahead
        rows = torch.arange(first, first + patches * self.patch, device=past.device)
        within = rows.clamp(max=window + horizon - 1)  # the last patch may reach past the horizon

        recent = past[:, first:]
        level = recent.mean(1, keepdim=True)
        spread = (recent - level)[..., :targets].abs().mean(1, keepdim=True) + 0.1 * noise
        inputs = nn.functional.pad((recent - level)[..., targets:], (0, 0, 0, self.ahead * self.patch))
        level = level[..., :targets]
        summary = torch.cat([_squash(level), spread.log() / 2, (noise / spread).log()], -1)
        is_draft = (rows[:: self.patch, None] >= window).to(past.dtype).expand(past.shape[0], -1, -1)
        given = self._patches(_squash(torch.cat([inputs, known[:, within]], -1)))
        context = torch.cat([given, calendar[:, within[:: self.patch]], summary.expand(-1, patches, -1), is_draft], -1)

        values, state, start = torch.cat([past[..., :targets], draft], 1), None, 0
        corrections = []
        for stop in range(self.behind + 1 if self.recursive else patches, patches + 1):
            at = within[start * self.patch : stop * self.patch]
            now = values[:, at]
            changes = [(now - values[:, (at - lag).clamp(min=0)]) / noise for lag in self.lags]
            shape = self._patches(_squash(torch.cat([(now - level) / spread, *changes], -1)))
            x = torch.cat([shape, context[:, start:stop]], -1)
            hidden, state = self.recurrent(x, state)
            drafted = torch.cat([hidden, x], -1)[:, max(self.behind - start, 0) :]
            corrections.append(self.head(drafted).unflatten(-1, (self.patch, targets)).flatten(1, 2) * noise)
            if stop < patches:
                done = torch.cat(corrections, 1)
                corrected = draft + nn.functional.pad(done, (0, 0, 0, horizon - done.shape[1]))
                values, start = torch.cat([past[..., :targets], corrected], 1), stop
        return torch.cat(corrections, 1)[:, :horizon]

    def _patches(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (x.shape[1] // self.patch, self.patch)).flatten(2)


def _squash(x: Tensor) -> Tensor:
    """Nearly x for small values and logarithmic for large ones, so that an outlier does not swamp the rest."""
    return x.sign() * 2 * (x.abs() / 2).log1p()
