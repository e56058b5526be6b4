"""The recurrent part of a forecaster, which learns what the linear path gets wrong."""

import math

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.networks.recurrent import Recurrent

PAST_PATCHES = 8
GIST, ROW_WIDTH = 8, 48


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
        per_row, per_window = targets * (1 + len(self.lags)) + known, 3 * targets
        size = self.patch * (per_row + inputs) + waves + per_window + 1
        self.recurrent = Recurrent(cell, size, hidden_size, num_layers, batch_first=True)
        self.by_patch = _head(hidden_size + size, 2 * hidden_size, self.patch * targets)
        # One head for every row learns what does not depend on a row's place in its patch, from far fewer examples.
        self.gist = nn.Linear(hidden_size, GIST)
        self.by_row = _head(GIST + per_row + waves + per_window + 1, ROW_WIDTH, targets)

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor, draft: Tensor, noise: Tensor) -> Tensor:
        """The correction, [B, horizon, targets]."""
        window, (_, horizon, targets) = past.shape[1], draft.shape
        first, patches = window - self.behind * self.patch, self.behind + self.ahead
        rows = torch.arange(first, first + patches * self.patch, device=past.device)
        rows = rows.clamp(max=window + horizon - 1).view(patches, self.patch)  # the last patch may pass the horizon

        recent = past[:, first:]
        level = recent.mean(1, keepdim=True)
        spread = (recent - level)[..., :targets].abs().mean(1, keepdim=True) + 0.1 * noise
        inputs = nn.functional.pad(_squash(recent - level)[..., targets:], (0, 0, 0, self.ahead * self.patch))
        inputs = inputs.unflatten(1, (patches, self.patch))
        level, spread, noise = level[:, None, :, :targets], spread[:, None], noise[:, None]
        summary = torch.cat([_squash(level), spread.log() / 2, (noise / spread).log()], -1)  # [B, 1, 1, 3 * targets]
        ahead = ((rows + 1 - window).clamp(min=0) / horizon).sqrt()[..., None]

        values, state, start = torch.cat([past[..., :targets], draft], 1), None, 0
        corrections = []
        for stop in range(self.behind + 1 if self.recursive else patches, patches + 1):
            at, drafted = rows[start:stop], slice(max(self.behind - start, 0), None)
            now = values[:, at]  # [B, steps, patch, targets]
            changes = [(now - values[:, (at - lag).clamp(min=0)]) / noise for lag in self.lags]
            own = _squash(torch.cat([(now - level) / spread, *changes, known[:, at]], -1))
            place = _beside(own, summary, ahead[start:stop])
            each = torch.cat([own, inputs[:, start:stop]], -1).flatten(2)
            x = torch.cat([each, calendar[:, at[:, 0]], place[:, :, 0]], -1)
            hidden, state = self.recurrent(x, state)

            hidden, own = hidden[:, drafted], own[:, drafted]
            by_patch = self.by_patch(torch.cat([hidden, x[:, drafted]], -1)).unflatten(-1, (self.patch, targets))
            row = _beside(own, own, self.gist(hidden)[:, :, None], calendar[:, at[drafted]], place[:, drafted])
            corrections.append(((by_patch + self.by_row(row)) * noise).flatten(1, 2))
            if stop < patches:
                done = torch.cat(corrections, 1)
                corrected = draft + nn.functional.pad(done, (0, 0, 0, horizon - done.shape[1]))
                values, start = torch.cat([past[..., :targets], corrected], 1), stop
        return torch.cat(corrections, 1)[:, :horizon]


def _head(inputs: int, width: int, outputs: int) -> nn.Module:
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)  # training starts from the linear path
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), last)


def _beside(like: Tensor, *parts: Tensor) -> Tensor:
    """The parts' last axes joined, with their others broadcast to those of `like`."""
    return torch.cat([part.expand(*like.shape[:-1], -1) for part in parts], -1)


def _squash(x: Tensor) -> Tensor:
    """Nearly x for small values and its root for large ones, so that an outlier does not swamp the rest."""
    return x * (1 + x.abs() / 2).rsqrt()
