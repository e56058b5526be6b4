"""From a table to the dated forecast that follows it."""

import numpy as np
import pandas as pd
import torch

from lstmlab.errors import UserError
from lstmlab.forecasting.columns import Columns
from lstmlab.forecasting.grid import Grid, lay_out
from lstmlab.forecasting.panel import Panel
from lstmlab.networks.forecaster import Forecaster
from lstmlab.tables import SeriesTable

BATCH = 256


@torch.no_grad()
def answers(forecaster: Forecaster, panel: Panel, origins: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The forecaster's output from each origin. `series` gives the number by which it knows each origin's series."""
    season, parts = max(forecaster.seasons, default=1), []
    for start in range(0, len(origins), BATCH):
        batch = slice(start, start + BATCH)
        windows = panel.windows(origins[batch], forecaster.window, forecaster.horizon, season)
        numbers = torch.from_numpy(series[batch])
        parts.append(forecaster(windows.past, windows.known, windows.calendar, numbers, windows.age))
    return torch.cat(parts).numpy()


class Outlook:
    def __init__(self, forecaster: Forecaster, columns: Columns, ids: list[str], least_rows: int) -> None:
        self.forecaster, self.columns, self.least_rows = forecaster, columns, least_rows
        self.numbers = {name: number for number, name in enumerate(ids)}

    def __call__(self, table: SeriesTable) -> pd.DataFrame:
        horizon, targets = self.forecaster.horizon, table.targets
        grid = lay_out(table, horizon, keep=self.forecaster.window)
        self._check_length(grid)
        panel = Panel.of(grid, self.columns, np.zeros(len(grid.rows)))
        series = np.array([self.numbers.get(name, -1) for name in grid.ids])
        # [4, series, targets, horizon]: each target's rows stay together
        forecast, lower, upper, _ = answers(self.forecaster, panel, grid.ends, series).transpose(1, 0, 3, 2)
        rows = np.broadcast_to(grid.ends[:, None, None] + np.arange(horizon), forecast.shape).ravel()
        columns = {"id": np.repeat(grid.ids, len(targets) * horizon)} if table.id else {}
        columns |= {"time": grid.times[rows], "target": np.tile(np.repeat(targets, horizon), len(grid.ids))}
        return pd.DataFrame(columns | {"forecast": forecast.ravel(), "lower": lower.ravel(), "upper": upper.ravel()})

    def _check_length(self, grid: Grid) -> None:
        lengths = grid.ends - grid.starts
        if lengths.min() < self.least_rows:
            subject = f"series {grid.ids[lengths.argmin()]!r}" if grid.table.id else "the series"
            raise UserError(
                f"The model needs the last {self.least_rows} rows, but {subject} has {lengths.min()}. "
                "Give it the older rows as well as the new ones."
            )
