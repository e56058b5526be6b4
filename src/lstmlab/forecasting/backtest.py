"""Scores forecasts from rolling origins beside simple baselines, and says what the scores mean."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lstmlab.forecasting.plan import Plan

_SIGNIFICANT = 2.33  # standard errors: luck passes it once in a hundred
_WORTHWHILE = 0.01  # a smaller gain is not claimed, however certain
_STRIKING = 0.2  # so large a gain is named, even where it may be luck
_LEAST_ORIGINS = 5  # fewer say nothing of their own spread
_LEAST_CHANGES = 6  # the mean of fewer can be so small by chance that one series outweighs the rest


class Gain(NamedTuple):
    share: float  # of a rival's scaled error, that the model saves
    certain: bool  # whether that is more than luck

    def over(self, rival: str) -> str:
        saving = f"{min(self.share, 0.99):.0%} less error"
        if self.certain:
            return f"has {saving} than {rival}"
        if self.share >= _STRIKING:
            return f"may be no better than {rival} (it had {saving}, but that could be luck)"
        return f"is no better than {rival}"


@dataclass
class Backtest:
    """The arrays are [origins, horizon, targets], in the user's units."""

    targets: list[str]
    origins: np.ndarray
    truth: np.ndarray
    scored: np.ndarray
    forecasts: dict[str, np.ndarray]  # the model's under "test", and each baseline's
    lower: np.ndarray
    upper: np.ndarray
    units: np.ndarray  # [origins, 1, targets] each series' mean seasonal change before the backtest: MASE's divisor
    independent: int  # about how many of the forecasts do not overlap

    @classmethod
    def of(cls, plan: Plan, origins: np.ndarray, answers: np.ndarray) -> "Backtest":
        """`answers` is what the forecaster returned at those origins."""
        panel, steps, targets = plan.panel, np.arange(plan.horizon), plan.table.targets
        values, series = panel.past[:, : len(targets)], panel.series[origins]
        season, units = _season_and_units(plan)
        rows, scored = panel.outcome(origins, steps, plan.split.end)
        forecast, lower, upper, linear = answers.transpose(1, 0, 2, 3)
        forecasts = {
            "test": forecast,
            "baseline/linear": linear,
            "baseline/seasonal_naive": values[panel.rows_before(origins, season)[:, steps % season]],
            "baseline/last_value": values[origins - 1, None].repeat(plan.horizon, axis=1),
        }
        unit, independent = units[series, None], plan.independent(origins)
        return cls(targets, origins, values[rows], scored, forecasts, lower, upper, unit, independent)

    def scores(self) -> dict[str, float]:
        """Over all targets, and for each if there are several."""
        scores, choices = {}, {"": self.scored}
        if len(self.targets) > 1:
            choices |= {f"/{name}": self.scored & (np.array(self.targets) == name) for name in self.targets}
        for suffix, chosen in choices.items():
            for name in self.forecasts:
                errors = self._errors(name)
                scores[f"{name}{suffix}/mae"] = errors[chosen].mean()
                scores[f"{name}{suffix}/rmse"] = np.sqrt(np.square(errors[chosen]).mean())
                scores[f"{name}{suffix}/mase"] = (errors / self.units)[chosen].mean()
            scores[f"test{suffix}/coverage"] = ((self.lower <= self.truth) & (self.truth <= self.upper))[chosen].mean()
        return {name: float(score) for name, score in scores.items()}

    def by_step(self, name: str) -> np.ndarray:
        """A method's MASE at each step of the horizon; NaN where nothing was scored."""
        counts = self.scored.sum(axis=(0, 2))
        return (self._errors(name) / self.units).sum(axis=(0, 2)) / np.where(counts, counts, np.nan)

    def verdict(self, network: str) -> str:
        if len(self.origins) < _LEAST_ORIGINS:
            return (
                f"The backtest has room for too few forecasts ({len(self.origins)}) to tell whether the model beats "
                f"the last value, or whether the {network} helped."
            )
        last, seasonal = self._gain("baseline/last_value"), self._gain("baseline/seasonal_naive")
        if not last.certain or last.share <= seasonal.share:
            finding = last.over("the last value")
        else:
            finding = "beats the last value but " * (not seasonal.certain) + seasonal.over("repeating the last season")
        gain, certain = self._gain("baseline/linear")
        if certain:
            role = f"helped, with {gain:.1%} less error than the linear path alone"
        elif gain >= 0.001:
            role = f"did not clearly help: its {gain:.1%} gain on the linear path alone is too little to rely on"
        elif gain <= -0.001:
            role = f"did not help: the linear path alone had {gain / (gain - 1):.1%} less error"
        else:
            role = "did not help: the linear path alone does as well"
        return f"Over {len(self.origins):,} backtest forecasts, the model {finding}, and the {network} {role}."

    def _errors(self, name: str) -> np.ndarray:
        return np.where(self.scored, np.nan_to_num(np.abs(self.forecasts[name] - self.truth)), 0)

    def _gain(self, rival: str) -> Gain:
        ours, theirs = ((self._errors(name) / self.units).sum(axis=(1, 2)) for name in ("test", rival))
        if theirs.sum() < 1e-4 * self.scored.sum():  # the rival is exact, but for rounding
            return Gain(0.0, False)
        counts = self.scored.sum(axis=(1, 2))
        saved = (theirs - ours) / counts
        mean = np.average(saved, weights=counts)
        noise = math.sqrt(np.average((saved - mean) ** 2, weights=counts) / self.independent)
        gain = float(1 - ours.sum() / theirs.sum())
        return Gain(gain, bool(gain > _WORTHWHILE and mean > _SIGNIFICANT * noise))


def _season_and_units(plan: Plan) -> tuple[int, np.ndarray]:
    """The season over which the series change least, and MASE's divisors [series, targets]: that mean change.

    A series with too few such changes, or none but zero, takes its change over one row. A flat one takes its size.
    """
    changes = {lag: _series_means(plan, *plan.changes(plan.panel, lag)) for lag in {1, *plan.seasons}}
    measured = ~np.isnan(changes[max(changes)])
    season = min(plan.seasons or [1], key=lambda lag: np.log(changes[lag][measured] + 1e-30).sum())
    size = _series_means(plan, plan.early, np.abs(plan.panel.past[plan.early, : len(plan.table.targets)]))
    options = [changes[season], changes[1], size]
    return season, np.select([option > 1e-12 * size for option in options], options, 1.0)


def _series_means(plan: Plan, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[series, targets]; NaN for a series with too few of the rows."""
    series, count = plan.panel.series[rows], len(plan.grid.ids)
    totals = np.stack([np.bincount(series, np.nan_to_num(column), count) for column in values.T], axis=1)
    counts = np.bincount(series, minlength=count)[:, None]
    return totals / np.where(counts >= _LEAST_CHANGES, counts, np.nan)
