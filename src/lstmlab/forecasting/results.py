"""What a forecast run found, as plain tables: all that the scores, the figure and the report are made from."""

from dataclasses import dataclass

import pandas as pd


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
