"""Scores forecasts from rolling origins beside simple baselines, and says what the scores mean."""

import math
from dataclasses import dataclass

import numpy as np

from lstmlab.forecasting.plan import Plan

_SIGNIFICANT = 2.33  # standard errors: luck passes it once in a hundred
_WORTHWHILE = 0.01  # a smaller gain is not claimed, however certain
_LEAST_ORIGINS = 5  # fewer say nothing of their own spread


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
        units = {season: _units(plan, season) for season in plan.seasons or [1]}
        season = min(units, key=lambda season: np.log(units[season]).sum())
        rows, scored = panel.outcome(origins, steps, plan.split.end)
        forecast, lower, upper, linear = answers.transpose(1, 0, 2, 3)
        forecasts = {
            "test": forecast,
            "baseline/linear": linear,
            "baseline/seasonal_naive": values[panel.rows_before(origins, season)[:, steps % season]],
            "baseline/last_value": values[origins - 1, None].repeat(plan.horizon, axis=1),
        }
        unit, independent = units[season][series, None], plan.independent(origins)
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
        simple = min(("baseline/last_value", "baseline/seasonal_naive"), key=lambda name: self._gain(name)[0])
        if not self._gain("baseline/last_value")[1]:
            finding = "is no better than the last value"
        elif not self._gain(simple)[1]:
            finding = "beats the last value but is no better than repeating the last season"
        else:
            rival = "the last value" if simple == "baseline/last_value" else "repeating the last season"
            finding = f"has {min(self._gain(simple)[0], 0.99):.0%} less error than {rival}"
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

    def _gain(self, rival: str) -> tuple[float, bool]:
        """The share of a rival's scaled error that the model saves, and whether that is more than luck."""
        ours, theirs = ((self._errors(name) / self.units).sum(axis=(1, 2)) for name in ("test", rival))
        if theirs.sum() < 1e-4 * self.scored.sum():  # the rival is exact, but for rounding
            return 0.0, False
        counts = self.scored.sum(axis=(1, 2))
        saved = (theirs - ours) / counts
        mean = np.average(saved, weights=counts)
        noise = math.sqrt(np.average((saved - mean) ** 2, weights=counts) / self.independent)
        gain = float(1 - ours.sum() / theirs.sum())
        return gain, bool(gain > _WORTHWHILE and mean > _SIGNIFICANT * noise)


def _units(plan: Plan, season: int) -> np.ndarray:
    """[series, targets]. A series that never changed over a season takes its standard deviation instead."""
    rows, changes = plan.changes(plan.panel, season)
    series, count = plan.panel.series[rows], len(plan.grid.ids)
    totals = np.stack([np.bincount(series, np.nan_to_num(column), count) for column in changes.T], axis=1)
    units = totals / np.maximum(np.bincount(series, minlength=count), 1)[:, None]
    scale = np.array(plan.scaling["scale"])[:, : units.shape[1]]
    return np.where(units > 1e-9 * scale, units, scale)
