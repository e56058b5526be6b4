"""A model together with a panel: cuts the panel's windows and forecasts from them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lstmlab.forecasting.effects import LOCAL
from lstmlab.forecasting.features import STEPS
from lstmlab.forecasting.model import Components, Model, Windows
from lstmlab.forecasting.panel import Panel
from lstmlab.forecasting.pretraining import Examples
from lstmlab.forecasting.regression import each_row

_BATCH_VALUES = 30_000  # rows of windows and horizons in one batch: enough to vectorise, few enough for the cache
_PROGRESS_SERIES = 5000  # fewer forecasts are made before a progress bar could be read


class Windower:
    """The effects are computed once for all rows, so make a new one whenever they have been refitted.

    Args:
        numbers: The number by which the model knows each series; by default, the panel is the one it was fitted on.
    """

    def __init__(self, model: Model, panel: Panel, numbers: np.ndarray | None = None) -> None:
        self.model, self.panel = model, panel
        self.numbers = np.arange(len(panel.ids)) if numbers is None else numbers
        self.effect, self.extrapolated = each_row(model.effects, panel)

    @cached_property
    def adjusted(self) -> np.ndarray:
        """The panel's `past`, with the effects taken out of its targets."""
        effects, past, targets = self.model.effects, self.panel.past.copy(), self.model.layout.targets
        units = effects.units[torch.from_numpy(self.numbers[self.panel.series]).to(effects.units.device)]
        values = torch.from_numpy(past[:, :targets]).to(units.device)
        past[:, :targets] = effects.remove(values, self.effect.to(units.device), units).cpu().numpy()
        return past

    def length(self, origins: np.ndarray) -> int:
        """The window that holds all the rows that the model reads before these origins."""
        ages, layout = origins - self.panel.starts[self.panel.series[origins]], self.model.layout
        return int(
            np.clip(ages.max(), max(STEPS, layout.lags[0], 2 * round(min(layout.seasons, default=0))), layout.window)
        )

    def windows(self, origins: np.ndarray) -> Windows:
        panel, length = self.panel, self.length(origins)
        rows, early = panel.rows_around(origins, length, panel.horizon)
        past = np.where(early[:, :length, None], np.nan, panel.past[rows[:, :length]])
        arrays = past, panel.known[rows, :LOCAL], panel.seconds[rows], self.numbers[panel.series[origins]]
        values, known, seconds, series = map(torch.from_numpy, arrays)
        parts = values, known, self.effect[rows], self.extrapolated[rows[:, length:]], seconds, series
        return Windows(*(part.to(self.model.width.device) for part in parts))

    def examples(self, margin: int, size: int, random: np.random.Generator) -> Examples:
        """A batch for fine-tuning, from the rows before each series' last `margin`. Every series is as likely."""
        panel, layout = self.panel, self.model.layout
        lengths = panel.lengths - margin
        series = random.choice(np.flatnonzero(lengths >= min(2, lengths.max())), size)
        lengths, span = lengths[series].clip(min=2), min(int(np.median(lengths[series])) // 2, STEPS)
        # Windows end more often among the newer rows, which say most about the future.
        earliest = np.minimum(lengths - 1, np.maximum(STEPS, 2 * max(layout.seasons, default=0) * (lengths > 1000)))
        ages = earliest + (lengths - 1 - earliest + STEPS // 3) * random.random(size) ** 0.6
        origins = panel.starts[series] + np.minimum(ages.astype(int), lengths - 1)
        rows, early = panel.rows_around(origins, self.length(origins), panel.horizon)
        values = self.adjusted[rows, random.integers(layout.targets, size=(size, 1))]
        values[early | (rows >= (panel.ends[series] - margin)[:, None])] = np.nan
        values = self.model.transformed(torch.from_numpy(values)).numpy()
        return Examples.sample(values, layout.seasons, panel.horizon, span, random)

    def parts(self, origins: np.ndarray) -> Iterator[Components]:
        """The forecasts from each origin, a batch at a time."""
        layout = self.model.layout
        size = max(_BATCH_VALUES // (layout.targets * (min(self.length(origins), 400) + 4 * layout.horizon)), 1)
        starts: Any = range(0, len(origins), size)
        if len(origins) >= _PROGRESS_SERIES:
            from rich.console import Console
            from rich.progress import track

            starts = track(
                starts, f"Forecasting {len(origins):,} windows", console=Console(stderr=True), transient=True
            )
        for start in starts:
            with torch.no_grad():
                parts = self.model.parts(self.windows(origins[start : start + size]))
            yield joined([parts])


def joined(batches: Any) -> Any:
    """Batches of the same named tuple, as one on the CPU."""
    batches = list(batches)
    if isinstance(batches[0], Tensor):
        return torch.cat(batches).cpu()
    return type(batches[0])(*map(joined, zip(*batches, strict=True)))
