"""The pattern that a table's times follow: what counts as a gap, and which times come next."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables import limits
from lstmlab.tables.cells import spread

SECOND = 1_000_000  # times are counted in microseconds
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.25 * DAY
MONDAY = 4 * DAY  # the first one of 1970
UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60 * SECOND, "second": SECOND}
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


@dataclass(frozen=True)
class Calendar:
    """Plain data, so `Calendar(**calendar.to_dict())` brings it back from a checkpoint.

    kind       rows come                                   slots
    numbers    `step` apart, on an axis that is no date
    clock      `step` microseconds apart
    week       at set times of the week, `step` apart      those times, from Monday 00:00
    month      every `step` months                         the days of the month; 31 is its last
    """

    kind: str = "numbers"
    step: float = 1
    slots: list[int] = field(default_factory=list)
    zone: str | None = None
    local: bool = True  # whether steps follow the wall clock when daylight saving starts, or keep their true length
    weekdays_only: bool = False  # a day of the month that falls on a weekend moves to the nearest weekday inside it
    even: bool = True  # if not, `step` is only typical, and no row counts as absent

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def after(self, last: Any, count: int) -> pd.Index:
        """The `count` times that follow `last`. For an index of times, those that follow each in turn."""
        last = last if isinstance(last, pd.Index) else pd.Index(last if pd.api.types.is_list_like(last) else [last])
        return self._shift(last.repeat(count), np.tile(np.arange(1, count + 1), len(last)))

    def regular(self, frame: pd.DataFrame, id: str | None = None) -> pd.DataFrame:
        """A frame sorted by id and time, with a row of NaN for each time that is absent within a series."""
        rows, counts = self.gaps(frame.index, series_codes(frame, id))
        if not len(rows):
            return frame
        limits.check_shape(len(frame) + counts.sum(), frame.shape[1])
        absent = np.zeros(len(frame), int)
        absent[rows] = counts
        before = np.repeat(np.arange(len(frame)), absent + 1)  # each new row's latest real row
        ahead = np.arange(len(before)) - (np.cumsum(absent + 1) - absent - 1)[before]
        times = frame.index[before]
        times = times.where(ahead == 0, self._shift(times, ahead))
        filled = frame.reset_index(drop=True).reindex(np.where(ahead == 0, before, -1)).set_axis(times)
        if id is not None:
            filled[id] = frame[id].array[before]
        return filled

    def gaps(self, times: pd.Index, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows after which others are absent, and how many are."""
        positions, step = self._positions(times)
        distances = np.diff(positions)
        # Whole distances are compared with a whole number, which spares turning them all into floats.
        rows = np.flatnonzero(distances >= (math.ceil(1.5 * step) if distances.dtype.kind == "i" else 1.5 * step))
        rows = rows[(series[rows] == series[rows + 1]) & self.even]
        if self.kind == "week" and len(self._open_days) <= 5:  # a working week has holidays and early closes
            rows = rows[self._ticks(times[rows]) // DAY == self._ticks(times[rows + 1]) // DAY]
        return rows, np.rint(distances[rows] / step).astype(int) - 1

    def check(self, times: pd.Index, series: np.ndarray) -> None:
        """Refuses times that are spaced otherwise than those that the calendar came from."""
        if isinstance(times, pd.DatetimeIndex) == (self.kind == "numbers"):
            expected = "no dates" if self.kind == "numbers" else "dates"
            raise UserError(f"The model was trained on a table with {expected}; this one must be like it.")
        rows = spread(len(times))
        positions, step = self._positions(times[rows])
        steps = np.diff(positions)[(np.diff(rows) == 1) & (np.diff(series[rows]) == 0)] / step
        if self.even and len(steps) > 2 and ((np.rint(steps) == 1).mean() < 0.1 or (steps < 0.5).mean() > 0.25):
            raise UserError(f"The model was trained on a row {self}, but this table is spaced otherwise. Resample it.")

    @property
    def seasons(self) -> list[int]:
        """Lengths in rows of the cycles that such data may have, shortest first."""
        if self.kind == "month":
            lengths = [12 * len(self.slots) / self.step]
        elif self.kind == "week":
            lengths = [np.bincount(np.array(self.slots) // DAY).max(), len(self.slots)]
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

    def _shift(self, times: pd.Index, rows: np.ndarray) -> pd.Index:
        at = self._ticks(times)
        if self.kind == "numbers":
            return pd.Index(np.round(at + rows * self.step, 12), name=times.name)
        if self.kind == "clock":
            at = at + rows * int(self.step)
        elif self.kind == "week":
            weeks, slot = np.divmod(self._week_position(at) + rows, len(self.slots))
            at = MONDAY + weeks * WEEK + np.array(self.slots)[slot]
        else:
            months, slot = np.divmod(self._month_position(at) + rows * int(self.step), len(self.slots))
            first, last = months.astype("M8[M]").astype("M8[D]"), (months + 1).astype("M8[M]").astype("M8[D]") - 1
            days = np.minimum(first + np.array(self.slots)[slot] - 1, last)
            if self.weekdays_only:
                days = np.busday_offset(days, 0, roll="modifiedfollowing")
            at = days.astype("M8[us]").astype("int64") + at % DAY
        shifted = pd.DatetimeIndex(at.astype("M8[us]"), name=times.name)
        if times.tz is None:
            return shifted
        if not self.local:
            return shifted.tz_localize("UTC").tz_convert(self.zone or times.tz)
        summer = np.ones(len(shifted), bool)
        return shifted.tz_localize(self.zone or times.tz, ambiguous=summer, nonexistent="shift_forward")


def ticks(times: pd.DatetimeIndex, local: bool) -> np.ndarray:
    """Microseconds since 1970, on the wall clock or in UTC."""
    if times.tz is not None:
        times = times.tz_localize(None) if local else times.tz_convert(None)
    return times.to_numpy().astype("M8[us]", copy=False).view("int64")


def month_parts(at: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Months since 1970, the day of the month, and the days left in it."""
    days = (at // DAY).astype("M8[D]")
    months = days.astype("M8[M]")
    return months.astype("int64"), (days - months).astype(int) + 1, (months + 1 - days).astype(int) - 1


def series_codes(frame: pd.DataFrame, id: str | None) -> np.ndarray:
    return np.zeros(len(frame), np.int8) if id is None else pd.Categorical(frame[id]).codes
