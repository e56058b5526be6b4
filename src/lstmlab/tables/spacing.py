"""Infers a calendar from the spacing of times."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lstmlab.tables.calendar import DAY, HOUR, MONDAY, SECOND, WEEK, Calendar, month_parts, ticks
from lstmlab.tables.zones import zone_name

MAX_GROWTH = 10  # a grid with more rows than this for each row present does not describe the data
SAMPLE_STEPS = 20_000


def infer_calendar(times: pd.Index, series: np.ndarray) -> Calendar:
    """The calendar of times that are sorted within each series; `series` numbers the series of each row."""
    within = series[1:] == series[:-1]
    if not isinstance(times, pd.DatetimeIndex):
        step, even = _usual_step(np.diff(times.to_numpy())[within])
        calendar = Calendar("numbers", int(step) if times.dtype.kind == "i" else float(f"{step:.12g}"), even=even)
    elif not within.any():
        calendar = Calendar("clock", DAY, even=False)
    else:
        wall = ticks(times, local=True)
        steps = np.diff(wall)[within]
        true_steps = steps if times.tz is None else np.diff(ticks(times, local=False))[within]
        step, even = _usual_step(true_steps)
        step = _rounded(step) if (true_steps == step).mean() < 0.5 else int(step)
        local = bool(step >= DAY or (steps == step).sum() > (true_steps == step).sum())
        calendar = (
            _monthly(wall, within, step) or _weekly(wall, step) or Calendar("clock", step, local=local, even=even)
        )
        calendar = replace(calendar, zone=zone_name(times))
    if calendar.gaps(times, series)[1].sum() > MAX_GROWTH * len(times):
        return replace(calendar, even=False)
    return calendar


def _usual_step(steps: np.ndarray) -> tuple[float, bool]:
    """The step of which nearly all are whole multiples, give or take a logger's jitter; or the median and False."""
    steps = steps[steps > 0]
    if not len(steps):
        return 1, True
    if len(steps) > SAMPLE_STEPS:
        steps = np.random.default_rng(0).choice(steps, SAMPLE_STEPS)
    if steps.min() == steps.max():
        return steps[0], True
    for step in np.quantile(steps, [0.5, 0.25, 0.05], method="lower"):
        step = np.quantile(steps[np.abs(steps / step - 1) < 0.2], 0.5, method="lower")
        rows = steps / step
        if ((np.abs(rows - np.rint(rows)) < 0.15) & (rows > 0.5)).mean() > 0.9 and (rows < 0.6).mean() < 0.05:
            return step, True
    return np.quantile(steps, 0.5, method="lower"), False


def _rounded(step: float) -> int:
    """59.98 seconds was meant to be a minute."""
    near = (round(step / unit) * unit for unit in (DAY, HOUR, 60 * SECOND, SECOND, 1000))
    return next((whole for whole in near if abs(whole - step) <= 0.03 * step), int(step))


def _monthly(wall: np.ndarray, within: np.ndarray, step: int) -> Calendar | None:
    if step < 9 * DAY:
        return None
    months, days, left = month_parts(wall)
    apart = np.diff(months)[within]
    on_weekdays = np.is_busday((wall // DAY).astype("M8[D]")).all()
    anchors, counts = np.unique(np.where(left <= 3 * on_weekdays, 31, days), return_counts=True)
    if step < 18 * DAY:
        for choice in (days, np.where(left == 0, 31, days)):
            if len(np.unique(choice)) == round(30 * DAY / step) < len(wall) / 2:
                return Calendar("month", 1, np.unique(choice).tolist())
        return None
    day = int(anchors[counts.argmax()])
    if (days == days[0]).all() and not (left == 0).all():
        day = int(days[0])
    else:
        fixed_length = (np.diff(wall // DAY)[within] == step // DAY).all()  # such as every 28 days
        wandering = counts.max() < len(wall) / 2 and np.ptp(days) > 7
        if fixed_length or wandering or (apart == 0).any():
            return None
    moved = bool(on_weekdays and ((days != day) & (left > 0)).any())
    return Calendar("month", int(np.quantile(apart, 0.1, method="lower")) or 1, [day], weekdays_only=moved)


def _weekly(wall: np.ndarray, step: int) -> Calendar | None:
    """Set times of the week, if some that the step would give never come: weekends, nights."""
    if step >= WEEK or step < SECOND:
        return None
    wall = np.sort(pd.unique(wall[wall > wall.max() - 365 * DAY]))
    if step >= DAY:
        if step % DAY:
            return None
        step, wall = DAY, pd.unique(wall // DAY) * DAY + wall[-1] % DAY
    dates, clocks = np.divmod(wall - MONDAY, DAY)
    seen, span = pd.unique(dates), np.arange(dates[0], dates[-1] + 1)
    chances, present = np.bincount(span % 7, minlength=7), np.bincount(seen % 7, minlength=7)
    rates = present / np.maximum(chances, 1)
    closed = (chances > 0) & (rates < 0.2 * rates.max())
    weekend = closed.tolist() == [False] * 5 + [True] * 2
    if chances[closed].min(initial=3) < 3 and not weekend:  # a day that is absent once or twice is a gap
        closed[:] = False

    recent = dates > dates[-1] - 120  # opening hours change over the years
    times, counts = np.unique(clocks[recent], return_counts=True)
    recent_dates = pd.unique(dates[recent])
    days = len(recent_dates)
    hours = times[counts > 0.3 * days]
    if days < 2 or counts[counts > max(0.3 * days, 1)].sum() < 0.8 * recent.sum():
        return None
    if not closed.any() and len(hours) * step > (0.95 if days >= 7 else 0.7) * DAY:
        return None
    slots = (np.flatnonzero(~closed)[:, None] * DAY + hours).ravel()
    if days >= 20:  # enough weeks to tell each weekday's own hours, such as a short Friday
        own, times_seen = np.unique((wall[recent] - MONDAY) % WEEK, return_counts=True)
        weeks = np.bincount(recent_dates % 7, minlength=7)[own // DAY]
        slots = np.union1d(np.intersect1d(slots, own), own[(times_seen > 0.6 * weeks) & ~closed[own // DAY]])
    return Calendar("week", step, slots.tolist())
