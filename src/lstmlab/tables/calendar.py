"""The pattern that a table's times follow: what counts as a gap, and which times come next."""

import datetime
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables.cells import spread
from lstmlab.tables.files import check_shape

SECOND = 1_000_000  # times are counted in microseconds
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.25 * DAY
MONTH = round(YEAR / 12)
MONDAY = 4 * DAY  # the first one of 1970
UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60 * SECOND, "second": SECOND}
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

MAX_GROWTH = 10  # a grid with more rows than this for each row present does not describe the data
SAMPLE_STEPS = 20_000
JITTER = 0.15  # of a step: how far a logger's times may stray from their grid
NEARLY_ALL = 0.9  # of the steps must fit a pattern
CLOSED = 0.2  # a weekday with fewer rows than this share of the fullest one's is closed
OPEN = 0.3  # an hour is open if it has a row on more than this share of the days
RECENT_DAYS = 120  # from which opening hours are told, since they change over the years


@dataclass(frozen=True)
class Calendar:
    """Plain data, so `Calendar(**calendar.to_dict())` brings it back from a checkpoint.

    kind       rows come                                   slots
    numbers    `step` apart, on an axis that is no date
    clock      `step` microseconds apart
    week       at set times of the week, `step` apart      those times, from Monday 00:00
    month      every `step` months                         the days of the month; 31 is its last
    fiscal     12 a year, `step` apart on average          the weeks in three periods after `origin`: 4, 4, 5
    """

    kind: str = "numbers"
    step: float = 1
    slots: list[int] = field(default_factory=list)
    zone: str | None = None
    local: bool = True  # whether steps follow the wall clock when daylight saving starts, or keep their true length
    weekdays_only: bool = False  # a day of the month that falls on a weekend moves to the nearest weekday inside it
    even: bool = True  # if not, `step` is only typical, and no row counts as absent
    origin: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def after(self, last: Any, count: int) -> pd.Index:
        """The `count` times that follow `last`. For an index of times, those that follow each in turn."""
        last = last if isinstance(last, pd.Index) else pd.Index(last if pd.api.types.is_list_like(last) else [last])
        return self.shift(last.repeat(count), np.tile(np.arange(1, count + 1), len(last)))

    def regular(self, frame: pd.DataFrame, id: str | None = None) -> pd.DataFrame:
        """A frame sorted by id and time, with a row of NaN for each time that is absent within a series."""
        return self.insert(frame, id, *self.gaps(frame.index, series_codes(frame, id)))

    def insert(self, frame: pd.DataFrame, id: str | None, rows: np.ndarray, counts: np.ndarray) -> pd.DataFrame:
        """The frame with so many rows of NaN after each of these rows."""
        if not len(rows):
            return frame
        check_shape(len(frame) + counts.sum(), frame.shape[1])
        absent = np.zeros(len(frame), int)
        absent[rows] = counts
        before = np.repeat(np.arange(len(frame)), absent + 1)  # each new row's latest real row
        ahead = np.arange(len(before)) - (np.cumsum(absent + 1) - absent - 1)[before]
        times = frame.index[before]
        times = times.where(ahead == 0, self.shift(times, ahead))
        filled = frame.reset_index(drop=True).reindex(np.where(ahead == 0, before, -1)).set_axis(times)
        if id is not None:
            filled[id] = frame[id].array[before]
        return filled

    def gaps(self, times: pd.Index, series: np.ndarray, holidays: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The rows after which others are absent, and how many are. A working week's `holidays` count if asked."""
        positions, step = self._positions(times)
        distances = np.diff(positions)
        # Whole distances are compared with a whole number, which spares turning them all into floats.
        rows = np.flatnonzero(distances >= (math.ceil(1.5 * step) if distances.dtype.kind == "i" else 1.5 * step))
        rows = rows[(series[rows] == series[rows + 1]) & self.even]
        if self.kind == "week" and len(self._open_days) <= 5 and not holidays:
            rows = rows[self._ticks(times[rows]) // DAY == self._ticks(times[rows + 1]) // DAY]
        return rows, np.rint(distances[rows] / step).astype(int) - 1

    def distances(self, starts: pd.Index, ends: pd.Index) -> np.ndarray:
        """How many rows each end lies after its start."""
        (first, step), (last, _) = self._positions(starts), self._positions(ends)
        return np.rint((last - first) / step).astype(int)

    def check(self, times: pd.Index, series: np.ndarray, sparse: bool = False) -> None:
        """Refuses times that are spaced otherwise than the calendar's own. `sparse` ones may lack most rows."""
        if isinstance(times, pd.DatetimeIndex) == (self.kind == "numbers"):
            expected = "no dates" if self.kind == "numbers" else "dates"
            raise UserError(f"The model was trained on a table with {expected}; this one must be like it.")
        rows = spread(len(times))
        positions, step = self._positions(times[rows])
        steps = np.diff(positions)[(np.diff(rows) == 1) & (np.diff(series[rows]) == 0)] / step
        if not self.even or len(steps) <= 2:
            return
        if (steps < 0.5).mean() > 0.25 or (not sparse and (np.rint(steps) == 1).mean() < 1 / MAX_GROWTH):
            raise UserError(f"The model was trained on a row {self}, but this table is spaced otherwise. Resample it.")

    @property
    def seasons(self) -> list[int]:
        """Lengths in rows of the cycles that such data may have, shortest first."""
        if self.kind == "month":
            lengths = [12 * len(self.slots) / self.step]
        elif self.kind == "fiscal":
            lengths = [3, 12]
        elif self.kind == "week":
            lengths = [int(np.bincount(np.array(self.slots) // DAY).max()), len(self.slots)]
            if self.step == DAY and len(self.slots) > 5:  # in a working week, holidays make the year's length vary
                lengths.append(len(self.slots) * YEAR / WEEK)
        elif self.kind == "clock" and self.even:
            cycles = (
                [60 * SECOND, HOUR] if self.step < 60 * SECOND else [DAY, WEEK] if self.step < DAY else [WEEK, YEAR]
            )
            lengths = [cycle / self.step for cycle in cycles if cycle == YEAR or cycle % self.step == 0]
        else:
            lengths = []
        return sorted({round(length) for length in lengths if length >= 2})

    def __str__(self) -> str:
        if self.kind == "fiscal":
            return "every fiscal period of 4 or 5 weeks"
        if self.kind == "numbers":
            count, unit = self.step, "step"
        elif self.kind == "month":
            count, unit = (self.step // 12, "year") if self.step % 12 == 0 else (self.step / len(self.slots), "month")
        else:
            exact = (unit for unit, size in UNITS.items() if self.step % size == 0 or self.step > 10 * size)
            unit = next(exact, "second")
            count = self.step / UNITS[unit]
        text = ("every " if self.even else "about every ") + (unit if count == 1 else f"{count:.4g} {unit}s")
        if self.kind == "week":
            text += " on " + " ".join(WEEKDAYS[day] for day in self._open_days)
            if len(self.slots) > len(self._open_days):
                clocks = pd.to_datetime(np.array(self.slots) % DAY, unit="us")
                text += f", {clocks.min():%H:%M} to {clocks.max():%H:%M}"
        return text + (", at its end" if self.kind == "month" and self.slots == [31] else "")

    @property
    def _open_days(self) -> list[int]:
        return sorted({slot // DAY for slot in self.slots})

    def _ticks(self, times: pd.Index) -> np.ndarray:
        if self.kind == "numbers":
            return times.to_numpy()
        return ticks(times.tz_convert(self.zone) if times.tz is not None and self.zone else times, self.local)

    def _positions(self, times: pd.Index) -> tuple[np.ndarray, float]:
        """The times on an axis along which rows are evenly spaced, and that spacing."""
        at = self._ticks(times)
        if self.kind == "week":
            return self._week_position(at), 1
        return self._month_position(at) if self.kind == "month" else at, self.step

    def _week_position(self, at: np.ndarray) -> np.ndarray:
        if self.step == DAY:  # only the date counts
            at = (at // DAY + 1) * DAY - 1
        weeks, within = np.divmod(at - MONDAY, WEEK)
        return weeks * len(self.slots) + np.searchsorted(self.slots, within, side="right") - 1

    def _month_position(self, at: np.ndarray) -> np.ndarray:
        months, days, _ = month_parts(at)
        return months * len(self.slots) + np.abs(days[:, None] - self.slots).argmin(axis=1)

    def shift(self, times: pd.Index, rows: np.ndarray) -> pd.Index:
        """Each time, moved on by its number of rows."""
        at = self._ticks(times)
        if self.kind == "numbers":
            return pd.Index(np.round(at + rows * self.step, 12), name=times.name)
        if self.kind == "clock":
            at = at + rows * int(self.step)
        elif self.kind == "fiscal":
            starts, period = np.cumsum([0, *self.slots]), np.rint((at - self.origin) / MONTH).astype(int)
            before, after = (13 * (number // 3) + starts[number % 3] for number in (period, period + rows))
            at = at + (after - before) * WEEK
        elif self.kind == "week":
            weeks, slot = np.divmod(self._week_position(at) + rows, len(self.slots))
            at = MONDAY + weeks * WEEK + np.array(self.slots)[slot]
        else:
            months, slot = np.divmod(self._month_position(at) + rows * int(self.step), len(self.slots))
            first, following = (_first_days(numbers) for numbers in (months, months + 1))
            days = (np.minimum(first + np.array(self.slots)[slot], following) - 1).astype("M8[D]")
            if self.weekdays_only:
                days = np.busday_offset(days, 0, roll="modifiedfollowing")
            at = days.astype("M8[us]").astype("int64") + at % DAY
        shifted = pd.DatetimeIndex(at.astype("M8[us]"), name=times.name)
        if times.tz is None:
            return shifted
        if not self.local:
            return shifted.tz_localize("UTC").tz_convert(self.zone or times.tz)
        return localize(shifted, self.zone or times.tz)


def localize(wall: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    """Wall-clock times in a zone. Of an hour that comes twice, the first is taken."""
    return wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")


def ticks(times: pd.DatetimeIndex, local: bool) -> np.ndarray:
    """Microseconds since 1970, on the wall clock or in UTC."""
    if times.tz is not None:
        times = times.tz_localize(None) if local else times.tz_convert(None)
    return times.to_numpy().astype("M8[us]", copy=False).view("int64")


def month_parts(at: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Months since 1970, the day of the month, and the days left in it."""
    days = at // DAY
    months = days.astype("M8[D]").astype("M8[M]").astype("int64")
    return months, days - _first_days(months) + 1, _first_days(months + 1) - days - 1


def _first_days(months: np.ndarray) -> np.ndarray:
    """Both are counted from 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype("int64")


def series_codes(frame: pd.DataFrame, id: str | None) -> np.ndarray:
    return np.zeros(len(frame), np.int8) if id is None else pd.Categorical(frame[id]).codes


def zone_name(times: pd.DatetimeIndex) -> str | None:
    """The zone of the times, as a string that pandas takes back."""
    if isinstance(times.tz, datetime.timezone):
        return f"{times[-1]:%z}"
    return getattr(times.tz, "key", None)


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
        pattern = _fiscal(wall, within, step) or _monthly(wall, within, step) or _weekly(wall, step)
        calendar = replace(pattern or Calendar("clock", step, local=local, even=even), zone=zone_name(times))
    if calendar.gaps(times, series)[1].sum() > MAX_GROWTH * len(times):
        return replace(calendar, even=False)
    return calendar


def full_calendar(times: pd.Index, series: np.ndarray) -> Calendar:
    """The calendar of a table that may lack most of its rows: the longest step on which every time lies.

    It is not `even` if the times lie on no step of whole minutes, as those of single orders do.
    """
    calendar, within = infer_calendar(times, series), series[1:] == series[:-1]
    if calendar.kind == "fiscal" or times.dtype.kind == "f" or (calendar.kind == "month" and len(calendar.slots) > 1):
        return calendar
    at = times.to_numpy() if calendar.kind == "numbers" else ticks(times, calendar.local)
    step = int(np.gcd.reduce(np.diff(month_parts(at)[0] if calendar.kind == "month" else at)[within]))
    if calendar.kind in ("numbers", "month"):
        return replace(calendar, step=step or 1, even=True)
    if step % UNITS["minute"]:
        return calendar
    return Calendar("clock", step or DAY, zone=calendar.zone, local=calendar.local)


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
        if ((np.abs(rows - np.rint(rows)) < JITTER) & (rows > 0.5)).mean() > NEARLY_ALL and (rows < 0.6).mean() < 0.05:
            return step, True
    return np.quantile(steps, 0.5, method="lower"), False


def _rounded(step: float) -> int:
    """59.98 seconds was meant to be a minute."""
    near = (round(step / unit) * unit for unit in (DAY, HOUR, 60 * SECOND, SECOND, 1000))
    return next((whole for whole in near if abs(whole - step) <= 0.03 * step), int(step))


def _fiscal(wall: np.ndarray, within: np.ndarray, step: int) -> Calendar | None:
    """Quarters of 13 weeks, cut into 4, 4 and 5 in any order."""
    if step not in (4 * WEEK, 5 * WEEK) or (np.diff(wall)[within] % WEEK).any():
        return None
    weeks, origin = np.diff(wall)[within] // WEEK, int(wall.max())
    places = np.rint((wall[:-1][within] - origin) / MONTH).astype(int) % 3
    slots = [int(np.bincount(weeks[places == place], minlength=1).argmax()) for place in range(3)]
    fits = sorted(slots) == [4, 4, 5] and (weeks == np.array(slots)[places]).mean() > NEARLY_ALL
    return Calendar("fiscal", MONTH, slots, origin=origin) if fits else None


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
    closed = (chances > 0) & (rates < CLOSED * rates.max())
    weekend = closed.tolist() == [False] * 5 + [True] * 2
    if chances[closed].min(initial=3) < 3 and not weekend:  # a day that is absent once or twice is a gap
        closed[:] = False

    recent = dates > dates[-1] - RECENT_DAYS
    times, counts = np.unique(clocks[recent], return_counts=True)
    recent_dates = pd.unique(dates[recent])
    days = len(recent_dates)
    hours = times[counts > OPEN * days]
    if days < 2 or counts[counts > max(OPEN * days, 1)].sum() < 0.8 * recent.sum():
        return None
    if not closed.any() and len(hours) * step > (0.95 if days >= 7 else 0.7) * DAY:
        return None
    slots = (np.flatnonzero(~closed)[:, None] * DAY + hours).ravel()
    if days >= 20:  # enough weeks to tell each weekday's own hours, such as a short Friday
        own, times_seen = np.unique((wall[recent] - MONDAY) % WEEK, return_counts=True)
        weeks = np.bincount(recent_dates % 7, minlength=7)[own // DAY]
        slots = np.union1d(np.intersect1d(slots, own), own[(times_seen > 0.6 * weeks) & ~closed[own // DAY]])
    return Calendar("week", step, slots.tolist())
