"""The seasons of a table, and what a regression may know of each date: its place in the year, and holidays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lstmlab.errors import UserError
from lstmlab.forecasting.panel import Panel, stratified
from lstmlab.tables import Calendar
from lstmlab.tables.calendar import DAY as DAY_IN_TICKS

DAY, YEAR = 86_400, 365.25  # in seconds, and in days
MAX_SEASON = 1500
_NEWEST_ROWS, _SERIES = 20_000, 200  # that are searched for a season
_CLEARLY_DEEPER = 0.35  # by this much a dip of the variogram must beat the calendar's, to replace it
_FALSE_ALARMS = 0.05  # the chance that some ordinary date of the year is taken for a special one
_MOST_SPECIAL_DATES = 40
_HARMONICS = (3, 8, 16, 30)  # of the year, in bands that each get a penalty of their own


class Terms(NamedTuple):
    """Columns of a regression that share one penalty."""

    name: str
    values: np.ndarray  # [days, columns]


def row_days(calendar: Calendar) -> float:
    """The usual time from one row to the next in days, or 0 where rows have no dates."""
    if calendar.kind == "month":
        return calendar.step * YEAR / 12 / len(calendar.slots)
    return 0 if calendar.kind == "numbers" else calendar.step / DAY_IN_TICKS


def choose_seasons(panel: Panel, margin: int, given: list[int] | None) -> list[float]:
    """Up to two lengths in rows, shortest first: those given, or the calendar's unless the values show their own."""
    if given is not None:
        if not all(1 <= season <= MAX_SEASON for season in given):
            raise UserError(f"--season takes lengths from 1 (none) to {MAX_SEASON}.")
        seasons = sorted(set(given) - {1})
        return [float(season) for season in sorted({*seasons[:1], *seasons[-1:]})]
    series = []
    for place in stratified(len(panel.ids), _SERIES):
        start, stop = panel.starts[place], panel.ends[place] - margin
        columns = panel.past[max(start, stop - _NEWEST_ROWS) : max(start, stop), : len(panel.table.targets)].T
        series += [values for values in columns if np.isfinite(values).sum() > 3]
    calendar = panel.table.calendar
    seasons = _own_seasons(series, calendar.seasons) or calendar.seasons
    year = YEAR / days if (days := row_days(calendar)) else 0  # 52 weeks fall short of a year by more than a day
    return [year if season == round(year) else float(season) for season in seasons]


def _own_seasons(series: list[np.ndarray], suggested: list[int]) -> list[int]:
    if not series:
        return []
    length = int(np.median([len(values) for values in series]))
    longest = min(int(length / 1.4), MAX_SEASON)
    change = _variogram([values for values in series if len(values) >= length], longest + 1)
    depth = _depth(change)
    searched = length // 4 + 2  # a period that no calendar suggests must show four times
    own = _deepest(
        depth[:searched], below=depth[[s for s in suggested if s <= longest]].min(initial=1) - _CLEARLY_DEEPER
    )
    if own is None:
        return []
    # What was found may be the day or the week.
    if depth[own] > 0.01 and (multiple := _deepest(_depth(change[: length // 2 + 1 : own]), below=0.85)):
        return [own, own * multiple]
    part = _deepest(depth[: own // 2 + 2], below=0.5)
    return [part, own] if part and own % part == 0 else [own]


def _variogram(series: list[np.ndarray], lags: int) -> np.ndarray:
    """The variance of the change over each lag, with every series weighing the same. A steady trend adds nothing."""
    total, lag = np.zeros(lags), np.arange(lags)
    for gappy in series:
        n, time, seen = len(gappy), np.arange(len(gappy)), np.isfinite(gappy)
        values = np.interp(time, time[seen], gappy[seen])
        rest = values - np.polyval(np.polyfit(time, values, 1), time)
        if rest.std() > 1e-5 * values.std() > 0:
            products = np.fft.irfft(np.abs(np.fft.rfft(rest, 2 * n)) ** 2)[:lags]
            squares = np.r_[0, np.cumsum(rest**2)]
            change = np.maximum(squares[n - lag] + squares[n] - squares[lag] - 2 * products, 0) / (n - lag)
            total += change / change.mean()
    return total


def _depth(change: np.ndarray) -> np.ndarray:
    """The change over each lag, as a share of the largest over a shorter one: near 0 at an exact period."""
    return (change + 1e-12) / (np.maximum.accumulate(change) + 1e-12)


def _deepest(depth: np.ndarray, below: float) -> int | None:
    """The first dip that is nearly the deepest, since a period's multiples dip too."""
    lags = np.arange(2, len(depth) - 1)
    dips = lags[(depth[lags] < below) & (depth[lags] <= depth[lags - 1]) & (depth[lags] <= depth[lags + 1])]
    if not len(dips):
        return None
    first = dips[depth[dips] <= depth[dips].min() + 0.1][0]
    near = dips[(dips >= first) & (dips < 1.4 * first)]  # noise makes many small dips inside a wide one
    return int(near[depth[near].argmin()])


def fourier_terms(days: np.ndarray, step: float) -> Iterator[Terms]:
    """Smooth curves over the year and, for daily rows, over the month. `days` count from 1970."""
    most, low = min(int(YEAR / step / 2), _HARMONICS[-1]), 0
    for high in sorted({min(high, most) for high in _HARMONICS} - {0}):
        yield Terms("", _waves(days / YEAR, low, high))
        low = high
    if step <= 1:
        dates = pd.to_datetime(days, unit="D")
        yield Terms("", _waves(((dates.day - 1) / dates.days_in_month).to_numpy(), 0, 6))


def _waves(turns: np.ndarray, low: int, high: int) -> np.ndarray:
    angles = 2 * np.pi * turns[:, None] * np.arange(low + 1, high + 1)
    return np.c_[np.sin(angles), np.cos(angles)]


def special_dates(days: np.ndarray, residuals: pd.Series) -> Iterator[Terms]:
    """Dates that were among the highest or the lowest in every year, by `residuals` indexed by day."""
    ranks, dates = (residuals.rank() - 0.5) / len(residuals), _month_and_day(residuals.index.to_numpy())
    years = ranks.groupby(dates).agg(["min", "max", "size"]).query("size > 1")
    extreme = np.minimum(years["max"], 1 - years["min"])  # the share of days as unusual as this date's mildest year
    chance = 2 * 366 * extreme ** years["size"]
    chosen = chance[(chance < _FALSE_ALARMS) & (extreme < 2 * _FALSE_ALARMS)].nsmallest(_MOST_SPECIAL_DATES).index
    every = _month_and_day(days) if len(chosen) else days
    for date in chosen:
        yield Terms(f"{date % 100} {pd.Timestamp(2000, date // 100, 1).month_name()}", (every == date)[:, None])


def _months(days: ArrayLike) -> np.ndarray:
    return np.asarray(days).astype("M8[D]").astype("M8[M]").astype(int)


def _month_and_day(days: np.ndarray) -> np.ndarray:
    dates = pd.to_datetime(days, unit="D")
    return (100 * dates.month + dates.day).to_numpy()


def holiday_terms(days: np.ndarray, calendar: Calendar, country: str) -> list[Terms]:
    """Each holiday and the rows around it, and what all holidays have in common. `days` are consecutive."""
    import holidays

    if not 0 < (step := row_days(calendar)) < YEAR / 5:
        raise UserError("--holidays needs a table with dates, and rows no coarser than months.")
    code, _, region = country.upper().partition("-")
    first, last = pd.to_datetime(days[[0, -1]], unit="D").year
    try:
        found = holidays.country_holidays(code, subdiv=region or None, years=range(first, last + 1), language="en_US")
    except NotImplementedError as error:
        raise UserError(f"--holidays takes a country's code, such as US, DE or DE-BY: {error}.") from error
    dates: dict[str, list[int]] = {}
    for date in found:
        for name in found.get_list(date):
            dates.setdefault(name, []).append(int(np.datetime64(date, "D").astype(int)))
    # A monthly row stands for its month, a fiscal one for the days up to its own, and any other for those from its own.
    width, around = (1, range(-3, 4)) if step <= 1 else (round(step), range(-1, 2))
    if calendar.kind == "month" and calendar.step == len(calendar.slots) == 1:
        days, dates, width = _months(days), {name: _months(when).tolist() for name, when in dates.items()}, 1
    elif calendar.kind == "fiscal":
        days = days - width + 1
    terms, shared = [], np.zeros((len(days), len(around)))
    for name, when in dates.items():
        before = np.searchsorted(np.sort(when), days[:, None] - width * np.arange(around.start - 1, around.stop))
        inside = before[:, :-1] > before[:, 1:]  # [days, offsets]: the row is so many rows after it
        shared += inside
        terms += [Terms("" if offset else name, inside[:, [place]]) for place, offset in enumerate(around)]
    return terms + [Terms("", shared[:, [place]].clip(max=1)) for place in range(len(around))]
