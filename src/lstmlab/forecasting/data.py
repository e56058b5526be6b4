"""The user's table as a datamodule: where it comes from, what the model takes from it, and what is held out."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lstmlab.data.base import DataModule
from lstmlab.errors import UserError
from lstmlab.forecasting.calendars import DAY, YEAR, choose_seasons, holiday_terms, row_days
from lstmlab.forecasting.features import STEPS, context
from lstmlab.forecasting.model import Layout, Transform, choose_lags
from lstmlab.forecasting.panel import Panel, Split, commonest_categories
from lstmlab.forecasting.pretraining import Draws
from lstmlab.forecasting.source import example_table, read_newest, read_once
from lstmlab.tables import SeriesReading, SeriesTable

MAX_WINDOW = 12_000  # rows: a week of minutes, and a little more
_YEARS_BEFORE, _YEARS_AFTER = 10, 30  # that the table of dates covers, around the table's own
_VALIDATION_STEPS = 5000  # forecast values that each validation scores, within the two limits below
_VALIDATION_ORIGINS = (96, 400)
_STEPS = (4, 40)  # the fewest and most in an epoch; between them, they grow with the root of the number of rows


class ForecastTable(DataModule):
    """One series or many, from a file. With no file, a generated shop's daily sales.

    Args:
        reading: The columns to use and how to read them.
        holidays: A country's code, such as US or DE-BY.
        floor, cap: Limits that no forecast may pass.
        window, season: In rows; chosen from the data if not given. A season of 1 means none.
        transform: Of the targets, before the network sees them. "auto" is "none".
        batch_size, steps: Windows in a step of fine-tuning, and steps in an epoch, which grow with the table.
    """

    def __init__(
        self,
        horizon: int,
        file: Path | None = None,
        reading: SeriesReading | None = None,
        holidays: str | None = None,
        floor: float | None = None,
        cap: float | None = None,
        window: int | None = None,
        season: list[int] | None = None,
        transform: Transform = "auto",
        batch_size: int = 24,
        steps: int | None = None,
    ) -> None:
        super().__init__(batch_size)
        if floor is not None and cap is not None and not floor < cap:
            raise UserError(f"--floor must lie under --cap; got {floor:g} and {cap:g}.")
        if window is not None and not 2 <= window <= MAX_WINDOW:
            raise UserError(f"--window takes 2 to {MAX_WINDOW:,} rows, not {window}.")
        self.horizon, self.file, self.reading, self.holidays = horizon, file, reading, holidays
        self.floor, self.cap, self.window, self.season, self.transform = floor, cap, window, season, transform
        self.steps = steps
        self.draw: Callable[[list[int]], Any] | None = None  # the task's, as only it knows the effects

    def setup(self, stage: str) -> None:
        if self.facts:
            return
        table = read_once(self.file, self.reading or SeriesReading()) if self.file else example_table(self.reading)
        categories = commonest_categories(table)
        self.panel = panel = Panel(table, self.horizon, categories)
        self.held_out = split = Split.of(panel)
        self.layout = layout = self._layout(panel, split)
        if self.holidays:
            holiday_terms(np.arange(2), table.calendar, self.holidays)  # a mistyped country shows before a run is begun
        self.validation_origins = split.validation_origins(
            panel, int(np.clip(_VALIDATION_STEPS // self.horizon, *_VALIDATION_ORIGINS))
        )
        self.backtest_origins = split.backtest_origins(panel)
        self.steps = self.steps or int(np.clip(panel.lengths.sum() ** 0.5 / 4, *_STEPS))
        self.account = "\n".join([table.account, *self._notes(), ""])
        self.past, self.known, self.seconds = panel.past, panel.known, panel.seconds  # by which a change is noticed
        self.order_seed = int(torch.randint(2**31, ()))
        self.facts = {
            "layout": asdict(layout),
            "categories": categories,
            "ids": panel.ids,
            "window": layout.window,
            "horizon": self.horizon,
            "reading": table.options,
        }

    def _layout(self, panel: Panel, split: Split) -> Layout:
        table, targets = panel.table, len(panel.table.targets)
        seasons, step = choose_seasons(panel, split.backtest, self.season), row_days(table.calendar)
        window = self.window or int(np.clip(panel.lengths.max(), STEPS, min(context(seasons), MAX_WINDOW)))
        first, last = int(panel.seconds.min() // DAY), int(panel.seconds.max() // DAY)
        days = [first - int(_YEARS_BEFORE * YEAR), last - first + int((_YEARS_BEFORE + _YEARS_AFTER) * YEAR)]
        rows = min(panel.usual_length - sum(split), 3 * window)
        zoned = getattr(panel.times, "tz", None) is not None
        return Layout(
            horizon=self.horizon,
            window=window,
            seasons=seasons,
            targets=targets,
            inputs=panel.past.shape[1] - targets,
            known=panel.known.shape[1],
            series=len(panel.ids),
            step=step,
            days=days if 0 < step < YEAR / 5 else [0, 1],
            lags=choose_lags(seasons, self.horizon, rows, panel.past.shape[1]),
            clock_changes=zoned and 0 < step <= 1 / 24 and table.calendar.kind == "clock" and table.calendar.even,
            transform=self.transform,
            floor=self.floor,
            cap=self.cap,
        )

    def _notes(self) -> list[str]:
        panel, split, notes = self.panel, self.held_out, []
        ids = panel.table.frame[panel.table.id].unique().astype(str) if panel.table.id else []
        if blank := sorted({*ids} - {*panel.ids}):
            notes.append(f"Series with no target values, so no forecast: {_listed(blank)}")
        if ended := [panel.ids[place] for place in np.flatnonzero(~panel.current)]:
            notes.append(f"Series that ended before the others, so no forecast: {_listed(ended)}")
        if len(silent := np.argwhere(~panel.reporting & panel.current[:, None])):
            names = [f"{panel.table.targets[target]} {panel.ids[series]}".strip() for series, target in silent]
            notes.append(f"Targets with no recent values, so no forecast: {_listed(names)}")
        starts = panel.seconds[panel.ends[panel.current]]
        if early := np.array(panel.ids)[panel.current][starts.max() - starts > self.layout.step * DAY].tolist():
            notes.append(f"Series that are forecast for their own, earlier rows of known inputs: {_listed(early)}")
        if any(split):
            notes.append(
                f"Held out: the last {split.backtest:,} rows to backtest, {split.validation:,} more to validate"
            )
        seasons = " and ".join(f"{season:.5g}" for season in self.layout.seasons) or "none"
        return [*notes, f"Window: {self.layout.window:,} rows; season: {seasons}"]

    def train_dataloader(self) -> Any:
        assert self.steps is not None
        return Draws(lambda seed: self.draw and self.draw(seed), self.steps, self.order_seed)

    def val_dataloader(self) -> Any:
        return Draws(lambda _: self.validation_origins, 1)

    def test_dataloader(self) -> Any:
        return Draws(lambda _: self.backtest_origins, 1)

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> SeriesTable:
        return read_newest(source, facts["reading"], facts["window"], facts["horizon"])


def _listed(names: list[str], most: int = 20) -> str:
    return f"{len(names):,} ({', '.join(names[:most])}{', ...' * (len(names) > most)})"
