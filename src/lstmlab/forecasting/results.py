"""What a forecast run found, as plain tables: all that the scores, the figure and the report are made from."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd


class Series(NamedTuple):
    """One target of one series, cut out of the results to be drawn. Each table is indexed by wall-clock time."""

    name: str
    target: str
    history: pd.Series
    backtests: list[pd.DataFrame]  # forecasts that do not overlap, newest first
    forecast: pd.DataFrame


@dataclass
class Results:
    """Values are in the user's units. Every table starts with an `id` column when there are several series.

    Attributes:
        history: `time, target, actual`, sorted by id, target and time. A missing value is NaN.
        forecast: As forecast.csv: `time, target, forecast, lower, upper, median`. `forecast` is the mean.
        totals: As totals.csv: `target, forecast, lower, upper` over the horizon. Among several series, the rows with
            a blank id are all of them together.
        backtest: `origin, time, step, target, actual, forecast, lower, upper, median`, then a column for each
            baseline. `origin` is the last time that the forecast saw, and `step` counts from 1. It has no rows where
            the table is too short for a backtest.
        baselines: The names of those last columns, such as `last_value`, `seasonal_naive` and `mean`.
        scales: `target, scale`: the mean change over a season before the backtest, which MASE divides by.
        effects: `target, name, effect`: how far each known input or holiday moves the target. `name` is a phrase
            such as "promo: 0 to 1" or "Christmas Day".
        seasons: Their lengths in rows, shortest first.
        level: The intervals' level in percent.
        account: How the table was read and what was chosen, a fact to a line.
    """

    history: pd.DataFrame
    forecast: pd.DataFrame
    totals: pd.DataFrame
    backtest: pd.DataFrame
    baselines: list[str]
    scales: pd.DataFrame
    effects: pd.DataFrame
    seasons: list[int]
    level: float
    account: str

    @property
    def keys(self) -> list[str]:
        """The columns that name a series."""
        return ["id", "target"] if "id" in self.forecast else ["target"]

    def name(self, key: tuple) -> str:
        return ": ".join(map(str, reversed(key)))

    def series_totals(self) -> pd.DataFrame:
        """`totals` without the rows for all series together. Among several ids, the largest comes first."""
        if "id" not in self.totals:
            return self.totals
        each = self.totals[self.totals["id"].notna() & (self.totals["id"] != "")]
        return each.sort_values("forecast", key=abs, ascending=False, kind="stable")

    def select(self, chosen: pd.DataFrame, backtests: int) -> list[Series]:
        """The series whose keys are the rows of `chosen`, each with at most that many backtest forecasts."""
        history, backtest, forecast = (
            self._split(table, chosen) for table in (self.history, self.backtest, self.forecast)
        )
        return [
            Series(self.name(key), key[-1], history[key]["actual"], _apart(backtest.get(key), backtests), forecast[key])
            for key in chosen[self.keys].itertuples(index=False, name=None)
        ]

    def _split(self, table: pd.DataFrame, chosen: pd.DataFrame) -> dict[tuple, pd.DataFrame]:
        table = table[table[self.keys[0]].isin(chosen[self.keys[0]])]
        return dict(iter(table.set_axis(wall_clock(table["time"])).groupby(self.keys, sort=False)))


def wall_clock(times: pd.Series) -> pd.Index:
    """The times without their zone, as people read them."""
    index = pd.Index(times).rename(None)
    return index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index


def _apart(backtest: pd.DataFrame | None, most: int) -> list[pd.DataFrame]:
    """The newest forecasts of full length that do not overlap."""
    if backtest is None:
        return []
    spans = backtest.groupby("origin").agg(end=("time", "max"), steps=("step", "max"))
    spans = spans[spans["steps"] == spans["steps"].max()]
    origins: list = []
    for origin, end in spans["end"][::-1].items():
        if len(origins) < most and (not origins or end <= origins[-1]):
            origins.append(origin)
    return [backtest[backtest["origin"] == origin] for origin in origins]
