"""What a finished forecast shows: its backtest, its choices and its figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lstmlab.forecasting.backtest import Backtest
from lstmlab.forecasting.outlook import answers
from lstmlab.forecasting.panel import spread
from lstmlab.forecasting.plan import Plan
from lstmlab.networks.forecaster import Forecaster
from lstmlab.plots.forecast import Band, Course, plot_forecast

BACKTEST_ORIGINS = 2000
SHOWN_SERIES, SHOWN_BACKTESTS = 4, 3


def backtest(forecaster: Forecaster, plan: Plan) -> Backtest:
    origins = spread(plan.panel.origins(plan.split.backtest, plan.split.end), BACKTEST_ORIGINS)
    return Backtest.of(plan, origins, answers(forecaster, plan.panel, origins, plan.panel.series[origins]))


def draw(plan: Plan, result: Backtest, scores: dict[str, float], forecast: pd.DataFrame) -> Figure:
    grid, panel, horizon, targets = plan.grid, plan.panel, plan.horizon, plan.table.targets
    times = grid.times.tz_localize(None) if isinstance(grid.times, pd.DatetimeIndex) else grid.times
    coming = forecast[["forecast", "lower", "upper"]].to_numpy().reshape(len(grid.ids), len(targets), horizon, 3)
    # Series that the backtest reached come first.
    order = np.argsort(~np.isin(np.arange(len(grid.ids)), panel.series[result.origins]), kind="stable")
    courses = []
    for series, target in [(s, t) for s in order[:SHOWN_SERIES] for t in range(len(targets))][:SHOWN_SERIES]:
        end, bands = grid.ends[series], []
        history = np.arange(max(end - max((SHOWN_BACKTESTS + 1) * horizon, 60), grid.starts[series]), end)
        free = end
        for index in np.flatnonzero(np.isin(result.origins, history))[::-1]:
            if (origin := result.origins[index]) + horizon <= free:
                values = (array[index, :, target] for array in (result.forecasts["test"], result.lower, result.upper))
                bands.append(Band(times[origin : origin + horizon], *values))
                free = origin
        truth = np.where(panel.observed[history, target], panel.past[history, target], np.nan)
        title = f"{targets[target]}: {grid.ids[series]}" if plan.table.id else targets[target]
        courses.append(
            Course(title, times[history], truth, bands, Band(times[end : end + horizon], *coming[series, target].T))
        )
    errors = {}
    for name in result.forecasts:
        method = "model" if name == "test" else name.removeprefix("baseline/").replace("_", " ")
        errors[f"{method}: {scores[f'{name}/mase']:.3g}"] = result.by_step(name)
    return plot_forecast(courses, errors)
