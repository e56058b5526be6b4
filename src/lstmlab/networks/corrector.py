"""The recurrent part of a forecaster, which learns what the linear path gets wrong."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.nn.recurrent import Recurrent, RecurrentState
from lstmlab.nn.rounds import run_rounds

PAST_PATCHES = 8
GIST, ROW_WIDTH = 8, 48


class _Scene(NamedTuple):
    """What every patch of a window is read against."""

    known: Tensor  # [B, window + horizon, known]
    calendar: Tensor  # [B, window + horizon, waves]
    level: Tensor  # [B, 1, 1, targets], as are the next two
    spread: Tensor
    noise: Tensor
    summary: Tensor  # [B, 1, 1, 3 * targets]: those three as inputs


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
        self.recursive, self.inputs = recursive, inputs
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
        ahead = ((rows + 1 - window).clamp(min=0) / horizon).sqrt()[..., None]

        recent = past[:, None, first:]
        level = recent.mean(2, keepdim=True)
        offsets, level, noise = recent - level, level[..., :targets], noise[:, None]
        spread = offsets[..., :targets].abs().mean(2, keepdim=True) + 0.1 * noise
        summary = torch.cat([_squash(level), spread.log() / 2, (noise / spread).log()], -1)
        scene = _Scene(known, calendar, level, spread, noise, summary)

        at_once = self.behind + 1 if self.recursive else patches
        inputs = None
        if past.shape[-1] > targets:  # their future is not known, and reads as their level
            inputs = nn.functional.pad(
                _squash(offsets[:, 0, :, targets:]), (0, 0, 0, (at_once - self.behind) * self.patch)
            )
            inputs = inputs.unflatten(1, (at_once, self.patch))
        values = torch.cat([past[..., :targets], draft], 1)
        correction, state = self._read(values, rows[:at_once], ahead[:at_once], scene, inputs, None, self.behind)
        if at_once < patches:
            carried = [values.index_add(1, rows[self.behind], correction.to(values.dtype)), *_as_tuple(state)]
            later = run_rounds(self, self._round, carried, [rows[at_once:], ahead[at_once:]], scene)
            correction = torch.cat([correction, later.transpose(0, 1).flatten(1, 2)], 1)
        return correction[:, :horizon]

    def _round(
        self, carried: Sequence[Tensor], patch: Sequence[Tensor], scene: Sequence[Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        """Corrects one more patch, and writes that into the values which the next round reads."""
        (values, *states), (rows, ahead) = carried, patch
        blank = values.new_zeros(values.shape[0], 1, self.patch, self.inputs) if self.inputs else None
        correction, state = self._read(values, rows[None], ahead[None], _Scene(*scene), blank, tuple(states), 0)
        return [values.index_add(1, rows, correction.to(values.dtype)), *_as_tuple(state)], correction

    def _read(
        self,
        values: Tensor,
        rows: Tensor,
        ahead: Tensor,
        scene: _Scene,
        inputs: Tensor | None,
        state: RecurrentState | None,
        behind: int,
    ) -> tuple[Tensor, RecurrentState]:
        """Reads the patches at `rows` [steps, patch], and corrects all but the first `behind`: [B, rows, targets]."""
        now = values[:, rows]  # [B, steps, patch, targets]
        changes = [(now - values[:, (rows - lag).clamp(min=0)]) / scene.noise for lag in self.lags]
        own = _squash(torch.cat([(now - scene.level) / scene.spread, *changes, scene.known[:, rows]], -1))
        place, waves = _beside(own, scene.summary, ahead), scene.calendar[:, rows]
        each = own if inputs is None else torch.cat([own, inputs], -1)
        x = torch.cat([each.flatten(2), waves[:, :, 0], place[:, :, 0]], -1)
        hidden, state = self.recurrent(x, state)

        if behind:
            hidden, x, own, waves, place = (part[:, behind:] for part in (hidden, x, own, waves, place))
        by_patch = self.by_patch(torch.cat([hidden, x], -1)).unflatten(-1, (self.patch, values.shape[-1]))
        gist = self.gist(hidden)[:, :, None].expand(-1, -1, self.patch, -1)
        by_row = self.by_row(torch.cat([own, gist, waves, place], -1))
        return ((by_patch + by_row) * scene.noise).flatten(1, 2), state


def _as_tuple(state: RecurrentState) -> tuple[Tensor, ...]:
    return (state,) if isinstance(state, Tensor) else state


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
