"""What a forecast run found, as plain tables, and the scores and the verdict that follow from them.

Every score is of the `forecast` column, the one that people use, so each can be checked from backtest.csv.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

SIGNIFICANT = 2.33  # standard errors: luck passes it once in a hundred
WORTHWHILE = 0.01  # a smaller gain or bias is not named, however certain
STRIKING = 0.2  # so large a gain or loss is named, even where it may be luck
LEAST_FORECASTS = 5  # fewer say nothing of their own spread
LARGE_BIAS = 0.05  # of the actual values: enough to matter in a plan
COVERAGE_SLACK = 0.1  # honest intervals miss their level by less than this on most backtests
ROUNDING = 1e-6  # of the actual values: an error this small is float32's
LISTED = 5  # series or rows in a list on the console
FIRST_ROWS = 12  # of the forecast on the console: a year of months

_BASELINES = {"last_value": "the last value", "seasonal_naive": "repeating the last season", "mean": "the average"}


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
    ends = backtest[backtest["step"] == backtest["step"].max()]
    origins: list = []
    for origin, end in sorted(zip(ends["origin"], ends["time"], strict=True), reverse=True):
        if len(origins) < most and (not origins or end <= origins[-1]):
            origins.append(origin)
    return [backtest[backtest["origin"] == origin] for origin in origins]


class Gain(NamedTuple):
    share: float  # of the baseline's error, that the model saves
    certain: bool  # whether that is more than luck


class Scores:
    """The backtest of a forecast run, as numbers, tables and words.

    Attributes:
        baseline: The name of the baseline with the least error, or None where nothing was scored.
        backtest: As backtest.csv: every scored forecast, with that baseline's.
    """

    def __init__(self, results: Results) -> None:
        self.results, keys = results, results.keys
        rows = results.backtest.dropna(subset="actual").reset_index(drop=True)
        self._rows, self._actual = rows, rows["actual"].to_numpy(float)
        self._series = rows.groupby(keys, sort=False).ngroup().to_numpy()
        self._target, self._targets = pd.factorize(rows["target"])
        self._names = rows[keys].drop_duplicates().merge(results.scales, how="left", on=keys)
        self._scale = self._names["scale"].where(self._names["scale"] > 0).to_numpy(float)[self._series]
        self._covered = rows["actual"].between(rows["lower"], rows["upper"]).to_numpy()

        complete = [name for name in results.baselines if not rows[name].hasnans]
        self._errors = {name: rows[name].to_numpy(float) - self._actual for name in ["forecast", *complete]}
        # Targets have their own units, so each one's errors are divided by their mean size before they are pooled.
        sizes = _means(sum(map(np.abs, self._errors.values()), np.zeros(len(rows))), self._target)
        self._unit = np.where(sizes > 0, sizes, 1)[self._target]
        self.baseline = min(complete, key=lambda name: self._pooled(name).sum()) if len(rows) else None
        self.backtest = rows.drop(columns=results.baselines).assign(baseline=rows.get(self.baseline, np.nan))

    @cached_property
    def metrics(self) -> dict[str, float]:
        """As metrics.json: over all targets, and for each if there are several. An undefined score is left out."""
        groups = [(np.zeros_like(self._target), [""])]
        if len(self._targets) > 1:
            groups.append((self._target, [f"/{target}" for target in self._targets]))
        metrics: dict[str, float] = {}
        for codes, suffixes in groups:
            for method in self._errors:
                prefix = "test" if method == "forecast" else f"baseline/{method}"
                for score, values in self._scores(method, codes).items():
                    metrics |= {f"{prefix}{suffix}/{score}": v for suffix, v in zip(suffixes, values, strict=False)}
        return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}

    @cached_property
    def by_series(self) -> pd.DataFrame:
        """As scores.csv: a row for each series and target that the backtest reached."""
        ours, theirs = (self._scores(method, self._series) for method in ("forecast", self.baseline or "forecast"))
        baseline = {"baseline": self.baseline, "baseline_mae": theirs["mae"], "baseline_mase": theirs["mase"]}
        return self._names[self.results.keys].assign(
            **ours, **baseline, scale=self._names["scale"], rows=np.bincount(self._series)
        )

    def by_step(self) -> pd.DataFrame:
        """The error at each step of the horizon, a column a method: MAE for one target, and MASE for several."""
        unit = self._scale if len(self._targets) > 1 else 1
        errors = {name.replace("_", " "): np.abs(errors) / unit for name, errors in self._errors.items()}
        return pd.DataFrame(errors).groupby(self._rows["step"]).mean()

    @property
    def step_measure(self) -> str:
        return "MASE" if len(self._targets) > 1 else "MAE"

    @cached_property
    def worst(self) -> pd.DataFrame:
        """`by_series` from the highest MASE down. Empty for a single series."""
        ranked = self.by_series.dropna(subset="mase").sort_values("mase", ascending=False, kind="stable")
        return ranked if "id" in ranked else ranked[:0]

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """Past rows that lay outside their latest interval by more than its width, the furthest first."""
        rows = self._rows
        beyond = np.maximum(rows["lower"] - rows["actual"], rows["actual"] - rows["upper"])
        width = np.fmax(rows["upper"] - rows["lower"], self._scale)  # an interval of no width excuses a usual change
        far = (beyond > width) & (beyond > ROUNDING * rows["actual"].abs())
        suspects = rows.assign(distance=beyond / width)[far.groupby([self._series, rows["time"]]).transform("any")]
        latest = suspects.sort_values("step", kind="stable").drop_duplicates([*self.results.keys, "time"])
        latest = latest[far[latest.index]].sort_values("distance", ascending=False, kind="stable")
        return latest[[*self.results.keys, "time", "actual", "forecast", "lower", "upper"]]

    @cached_property
    def verdict(self) -> str:
        if self.baseline is None:
            return "The table has too few rows for a backtest, so nothing is known of this forecast's accuracy."
        count = self._forecasts.max() + 1
        ours, theirs = (self._scores(method, self._target) for method in ("forecast", self.baseline))
        rival = _BASELINES.get(self.baseline, self.baseline.replace("_", " "))
        if count < LEAST_FORECASTS:
            finding = f"The rows allow too few backtest forecasts ({count}) to tell whether the model beats {rival}."
        else:
            finding = f"Over {count:,} backtest forecasts, the model {self._comparison(rival)}."
        sentences = [finding]
        for index, target in enumerate(self._targets):
            mae, wape, bias = (ours[score][index] for score in ("mae", "wape", "bias"))
            share = f" ({_percent(wape)})" if math.isfinite(wape) else ""
            sentence = f"It missed {target} by {number(mae)} a row{share}, where {rival} missed by"
            sentences.append(f"{sentence} {number(theirs['mae'][index])}.")
            if abs(bias) >= max(min(LARGE_BIAS, wape / 2), WORTHWHILE):  # large, or most of the error
                sentences.append(f"It has a bias: it ran {_percent(abs(bias))} too {'high' if bias > 0 else 'low'}.")
        coverage, level = self._covered.mean(), self.results.level
        if coverage < level / 100 - COVERAGE_SLACK:
            sentences.append(
                f"Coverage is poor: the {level:g}% intervals held only {coverage:.0%} of the actual values, "
                "so allow for more than they show."
            )
        else:
            sentences.append(f"The {level:g}% intervals held {coverage:.0%} of the actual values.")
        return " ".join(sentences)

    def tables(self, rows: int) -> dict[str, pd.DataFrame]:
        """The worst series and the outliers as text under their titles, where there are any."""
        worst = self.worst[[*self.results.keys, "mae", "baseline_mae", "mase", "wape", "bias", "coverage"]]
        tables = {
            "Series with the largest error for their scale": worst,
            "Past rows far outside their interval": self.outliers,
        }
        return {_counted(title, table, rows): as_text(table[:rows]) for title, table in tables.items() if len(table)}

    @cached_property
    def summary(self) -> str:
        """What the console ends with: what went worst, the forecast itself, and the verdict."""
        results, tables = self.results, self.tables(LISTED)
        interval, each = f"{results.level:g}% interval", results.series_totals()
        values = [*results.keys, "forecast", "lower", "upper"]
        if "id" in results.forecast:
            title = _counted(f"Totals over the horizon, with the {interval}, largest first", each, FIRST_ROWS)
            together = results.totals.drop(each.index).assign(id="(all)")
            tables[title] = as_text(pd.concat([together, each[:FIRST_ROWS]])[values])
        else:
            steps = max(FIRST_ROWS // len(each), 1)
            first = results.forecast.groupby("target", sort=False).head(steps)
            title = _counted(f"Forecast, with the {interval}", results.forecast, len(first))
            tables[title] = as_text(first[["time", *values]])
        with pd.option_context("display.unicode.east_asian_width", True):
            parts = [f"{title}:\n{table.to_string(index=False)}" for title, table in tables.items()]
        return "\n\n".join([*parts, self.verdict])

    def _scores(self, method: str, groups: np.ndarray) -> dict[str, np.ndarray]:
        """Each score for each group of rows. WAPE and bias are shares of the actual values' absolute sum."""
        errors = self._errors[method]
        mae, size = _means(np.abs(errors), groups), _means(np.abs(self._actual), groups)
        size[size == 0] = np.nan
        scores = {
            "mae": mae,
            "rmse": np.sqrt(_means(errors**2, groups)),
            "mase": _means(np.abs(errors) / self._scale, groups),
            "wape": mae / size,
        }
        if method == "forecast":
            scores |= {"bias": _means(errors, groups) / size, "coverage": _means(self._covered, groups)}
        return scores

    def _pooled(self, method: str) -> np.ndarray:
        return np.abs(self._errors[method]) / self._unit

    @cached_property
    def _ids(self) -> np.ndarray:
        return pd.factorize(self._rows["id"])[0] if "id" in self._rows else np.zeros(len(self._rows), int)

    @cached_property
    def _forecasts(self) -> np.ndarray:
        """Numbers the rows by the forecast that they belong to: a series at an origin, with all its targets."""
        return _pairs(self._ids, self._rows["origin"])

    def _comparison(self, rival: str) -> str:
        share, certain = self._gain(1)
        rival, saving = f"the best simple baseline, {rival}", f"{min(share, 0.99):.0%} less error"
        if certain:
            return f"has {saving} than {rival}"
        if share >= STRIKING:
            return f"may be no better than {rival} (it had {saving}, but that could be luck)"
        if share <= -STRIKING:
            return f"is no better than {rival}, and had {-share:.0%} more error"
        squared = self._gain(2)  # where most rows are zero, a mean gains nothing in absolute error, however right
        if squared.certain and squared.share >= STRIKING:
            return f"is no better than {rival}, in its mean error, but has {squared.share:.0%} less squared error"
        return f"is no better than {rival}"

    def _gain(self, power: int) -> Gain:
        """A paired test on the errors to this power, against the baseline that does best in them."""
        ours, *baselines = (self._pooled(method) ** power for method in self._errors)
        theirs = min(baselines, key=np.sum)
        if theirs.sum() <= ((ROUNDING * np.abs(self._actual) / self._unit) ** power).sum():
            return Gain(0.0, False)
        saved, times = theirs - ours, pd.factorize(self._rows["time"])[0]
        # Forecasts that overlap count once: as many are independent as horizons fit in the rows that they cover.
        horizon = self._rows["step"].max()
        noise = _standard_error(saved, self._forecasts, (_pairs(self._ids, times).max() + 1) / horizon)
        if (periods := (times.max() + 1) / horizon) >= LEAST_FORECASTS:  # series may also all err together
            noise = max(noise, _standard_error(saved, pd.factorize(self._rows["origin"])[0], periods))
        share = float(saved.sum() / theirs.sum())
        return Gain(share, bool(share > WORTHWHILE and saved.mean() > SIGNIFICANT * noise))


def _standard_error(values: np.ndarray, groups: np.ndarray, independent: float) -> float:
    """Of the values' mean, from the spread of their groups' means, of which only so many are independent."""
    variance = np.average((_means(values, groups) - values.mean()) ** 2, weights=np.bincount(groups))
    return math.sqrt(variance / (independent - 1)) if independent > 1 else math.inf


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of each numbered group, without its NaNs."""
    counts = np.bincount(groups, ~np.isnan(values))
    return np.bincount(groups, np.nan_to_num(values)) / np.where(counts, counts, np.nan)


def _pairs(codes: np.ndarray, values: pd.Series | np.ndarray) -> np.ndarray:
    """Numbers each different pair of a code and a value."""
    others, distinct = pd.factorize(values)
    return pd.factorize(codes * len(distinct) + others)[0]


def _counted(title: str, table: pd.DataFrame, shown: int) -> str:
    return f"{title} ({shown} of {len(table):,})" if len(table) > shown else title


def _percent(share: float) -> str:
    return f"{share:z.1%}" if abs(share) < 0.1 else f"{share:,.0%}"


def number(value: float, size: float | None = None) -> str:
    """Written to four digits of `size`, or to three of its own."""
    digits, size = (3, abs(value)) if size is None else (4, size)
    return f"{value:z,.{max(digits - 1 - math.floor(math.log10(size)), 0) if size else 0}f}"


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A few rows as people read them. The amounts in a row share their decimals, and shares are percentages."""
    shares = table.columns.intersection(["wape", "bias", "coverage"])
    amounts = table.select_dtypes("floating").columns.difference([*shares, "time", "mase"])
    sizes = table[amounts].abs().max(axis=1).groupby([table[key] for key in ("id", "target") if key in table])
    sizes = sizes.transform("max").fillna(0)
    text = {name: list(map(number, table[name], sizes, strict=True)) for name in amounts}
    text |= {name: [_percent(share) if math.isfinite(share) else "" for share in table[name]] for name in shares}
    if "mase" in table:
        text["mase"] = [f"{mase:.2f}" for mase in table["mase"]]
    if "time" in table:
        text["time"] = wall_clock(table["time"]).astype(str).tolist()
    return table.assign(**text).astype(str)
