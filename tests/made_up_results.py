"""Results as a forecast run would give them, made by hand."""

import numpy as np
import pandas as pd

from lstmlab.forecasting.results import Results


def made_up_results(values, guess, horizon=7, origins=range(-70, -6, 7), ids=None, targets=("sales",), times=None):
    """`values` and `guess` are [ids x targets, rows]: what happened, and what the model expects for each row."""
    count, rows = values.shape
    times = pd.date_range("2023-01-02", periods=rows + horizon) if times is None else times
    names = pd.MultiIndex.from_product([ids or [""], targets], names=["id", "target"]).to_frame(index=False)
    names = names if ids else names[["target"]]
    width = 1.645 * (values - guess).std(axis=1)

    def long(**columns):
        columns = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
        size = next(iter(columns.values()))[0].size
        table = names.loc[names.index.repeat(size)].reset_index(drop=True)
        return table.assign(
            **{k: times[v.ravel()] if k in ("time", "origin") else v.ravel() for k, v in columns.items()}
        )

    def band(forecast):
        half = width.reshape(-1, *[1] * (forecast.ndim - 1))
        return {"forecast": forecast, "lower": forecast - half, "upper": forecast + half, "median": forecast}

    steps = np.arange(horizon)
    origin = rows + np.array(origins, int)[:, None] - 1
    at = origin + 1 + steps
    baselines = {"last_value": values[:, origin], "seasonal_naive": values[:, origin - 6 + steps % 7]}
    backtest = long(origin=origin, time=at, step=steps + 1, actual=values[:, at], **band(guess[:, at]), **baselines)
    coming = guess[:, steps % min(7, rows) - min(7, rows)]
    totals = long(**band(coming.sum(axis=1, keepdims=True))).drop(columns="median")
    if ids:
        totals = pd.concat([totals, totals.drop(columns="id").groupby("target").sum().reset_index()], ignore_index=True)
    return Results(
        history=long(time=np.arange(rows), actual=values),
        forecast=long(time=rows + steps, **band(coming)),
        totals=totals,
        backtest=backtest,
        baselines=list(baselines),
        scales=names.assign(scale=np.full(count, 2.0)),
        effects=pd.DataFrame({"target": targets[0], "name": ["promo: 0 to 1", "Christmas Day"], "effect": [31.5, -80]}),
        seasons=[7, 365],
        level=90,
        account="Rows: some\nStep: every day",
    )


def weekly_sales(count=1, rows=200, seed=0):
    """Noisy values, and their true mean."""
    mean = (100 + 30 * np.sin(np.arange(rows) * 2 * np.pi / 7)) * np.arange(1, count + 1)[:, None]
    return mean + np.random.default_rng(seed).normal(0, 5, mean.shape), mean
