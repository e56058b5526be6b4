"""Makes one row for each series and time: drops duplicates, rolls rows up, and settles what absent rows mean."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lstmlab.errors import UserError, unknown
from lstmlab.tables.calendar import (
    DAY,
    MONDAY,
    UNITS,
    WEEK,
    Calendar,
    infer_calendar,
    localize,
    series_codes,
    ticks,
    zone_name,
)
from lstmlab.tables.source import Source

MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
STRAY = 0.01  # so small a share of the rows changes no forecast much, however it is read
UNLIKELY = 0.01  # a chance that is taken for none
USUAL_EDGE = 0.95  # a period is unfinished if its edge is emptier than in this share of the others
# A series is doubtful if it lacks this share of its rows and is, in turn: near zero, no steady level, or anything.
SOME_ABSENT, MANY_ABSENT, MOST_ABSENT = 0.05, 0.2, 0.4
PERSISTENT = 0.7  # correlation of one row with the next, from which values are a level and no count of events
REFUNDS = 0.1  # sales have at most this share of negative rows
MOST_TRIED = 50  # columns that are tried as the id


def sorted_rows(source: Source, times: pd.Index, series: np.ndarray) -> np.ndarray | None:
    """The positions of the rows by series and time, or None if they are in that order and no time repeats."""
    at = times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()
    same = series[1:] == series[:-1]
    if (series[1:] >= series[:-1]).all() and not (same & (at[1:] <= at[:-1])).any():
        return None
    steps = np.diff(at)[same]
    if (steps < 0).any():
        backwards = (steps < 0).mean() > 9 * (steps > 0).mean()
        source.notes.append(f"Order: {'newest first' if backwards else 'unsorted'} in the table, now oldest first")
    return np.lexsort((at, series))


def duplicate_rows(frame: pd.DataFrame, id: str | None, targets: list[str], rolled: bool) -> np.ndarray:
    """Which rows of a sorted frame are copies by mistake. Two orders for the same amount on one day are not."""
    repeats = repeated_times(frame, id)
    if not repeats.any():
        return repeats
    copies = copied_rows(frame, repeats)
    kept = frame[~copies]
    if (copies != repeats).any():  # a log of transactions, where only a number for each tells a copy from a twin
        others = frame.columns.difference(targets) if copies.any() else []
        return copies & any(kept[name].astype("str").is_unique for name in others)
    values, series = (kept[targets] if targets else kept.select_dtypes(float)).to_numpy(), series_codes(kept, id)
    agree = (values[1:] == values[:-1]).all(axis=1)[series[1:] == series[:-1]]
    # The chance that two orders in a row are alike. A table that is to be rolled up must show that it is small.
    alike = (agree.sum() + rolled) / (len(agree) + rolled) if len(agree) else 1
    sizes = np.bincount(np.cumsum(~repeats))  # joined exports double their rows; orders also come in threes and fours
    mistaken = len(set(sizes[sizes > 1])) == 1 and alike < 0.5 and alike ** copies.sum() < UNLIKELY
    return copies & (copies.mean() <= STRAY or mistaken)


def repeated_times(frame: pd.DataFrame, id: str | None) -> np.ndarray:
    """Which rows of a sorted frame have the series and time of the row before."""
    series = series_codes(frame, id)
    return np.append(False, (series[1:] == series[:-1]) & (frame.index[1:] == frame.index[:-1]))


def copied_rows(frame: pd.DataFrame, repeats: np.ndarray) -> np.ndarray:
    """Which of the `repeats` agree in every column with an earlier row of their time."""
    rows, copies = repeats | np.roll(repeats, -1), np.zeros(len(frame), bool)
    shared = frame[rows].astype(dict.fromkeys(frame.columns[frame.dtypes == np.dtype(object)], "str"))
    copies[rows] = shared.set_axis(np.cumsum(~repeats)[rows]).reset_index(allow_duplicates=True).duplicated()
    return copies


def clocks_went_back(repeated: pd.Index, times: pd.Index) -> bool:
    """Local times without offsets go through one small hour twice, on one Sunday in the autumn."""
    if not isinstance(repeated, pd.DatetimeIndex) or repeated.tz is not None:
        return False
    month, day = repeated.month, repeated.day
    autumn = ((month == 10) & (day >= 25)) | (month.isin([4, 11]) & (day <= 7))
    small_hours = autumn & (repeated.day_of_week == 6) & repeated.hour.isin([1, 2, 3])
    return small_hours.all() and times.isin(repeated + pd.Timedelta(hours=1)).any()


def advice_on_repeats(frame: pd.DataFrame, id: str | None, used: list[str]) -> str:
    """What to do about rows that share a time. A column is named as the id only if it makes whole series."""
    keys = pd.DataFrame({"series": series_codes(frame, id), "time": frame.index})
    times = (~repeated_times(frame, id)).sum()
    for name in frame.columns.drop(used)[:MOST_TRIED]:
        keys["id"], values = pd.factorize(frame[name].astype("str"))
        if times > 1 and times * len(values) <= 2 * len(frame) and keys.duplicated().mean() <= STRAY:
            fix = f"add {name!r} to --id" if id else f"pass --id {name!r}"
            return f"If the table holds several series, {fix}. Or add them up with --every, or name the --time columns."
    return (
        "If each row is a transaction, pass --every day (or week, month, ...) to add them up. Otherwise remove such "
        "rows, or name the columns that tell them apart with --id or --time."
    )


@dataclass(frozen=True)
class Period:
    """What `--every` names: a number of months, or a length in microseconds that starts at `origin`."""

    name: str
    months: int = 0
    length: int = 0
    origin: int = 0

    @classmethod
    def of(cls, name: str, times: pd.Index) -> Period:
        """Weeks start on Monday, unless all the times fall on another day."""
        if not isinstance(times, pd.DatetimeIndex):
            raise UserError("--every needs dates, and the table has none. Name their column with --time.")
        if name in MONTHS_IN:
            return cls(name, months=MONTHS_IN[name])
        if name == "week":
            within = ticks(times, local=True) % WEEK
            weekly = not np.ptp(within) and times.min() < times.max()
            return cls(name, length=WEEK, origin=int(within[0]) if weekly else MONDAY)
        counted = re.fullmatch(r"([1-9]\d*) ?(?:(min)(?:utes?)?|h(?:ours?)?)", str(name))
        length = int(counted[1]) * UNITS["minute" if counted[2] else "hour"] if counted else UNITS.get(name)
        if not length or DAY % length:
            raise unknown("value of --every", name, ["15min", "hour", "day", "week", *MONTHS_IN])
        return cls(name, length=length)

    def calendar(self, times: pd.DatetimeIndex) -> Calendar:
        if self.months:
            return Calendar("month", self.months, [1], zone_name(times))
        return Calendar("clock", self.length, zone=zone_name(times), local=self.length > UNITS["hour"])

    def starts(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The start of the period that holds each time, by the wall clock."""
        wall = ticks(times, local=True)
        if self.months:
            months = wall.astype("M8[us]").astype("M8[M]").view("int64")
            starts = (months - months % self.months).astype("M8[M]")
        else:
            into = (wall - self.origin) % self.length
            if self.length <= UNITS["hour"]:  # the hour that comes twice in autumn is two periods
                return times.as_unit("us") - pd.to_timedelta(into, unit="us")
            starts = wall - into
        return localize(pd.DatetimeIndex(starts.astype("M8[us]"), name=times.name), times.tz)

    def check_coarser(self, times: pd.DatetimeIndex) -> None:
        """Refuses a period that is shorter than the step between these times, which are sorted and distinct."""
        one, starts = np.zeros(len(times)), self.starts(times)
        if len(times) > 3 and self.calendar(times).distances(starts[:-1], starts[1:]).min() > 1:
            own = infer_calendar(times, one)
            if own.even and len(own.gaps(times, one)[0]) < len(times) / 2:
                raise UserError(f"The table has a row {own}, which --every {self.name} cannot split into shorter ones.")

    def unfinished(self, times: pd.DatetimeIndex) -> list[pd.Timestamp]:
        """The starts of the first and the last period, where these sorted and distinct times cover only a part."""
        own, spans = infer_calendar(times, np.zeros(len(times))), times.to_series().groupby(self.starts(times))
        first, last = pd.DatetimeIndex(spans.first()), pd.DatetimeIndex(spans.last())
        starts = self.starts(first)
        ends = self.calendar(times).shift(starts, np.ones(len(starts), int))
        found = []
        for edge, side, empty in (0, -1, first - starts), (-1, 1, ends - last):
            neighbour = own.shift(times[[edge]], np.array([side]))
            room = not own.even or self.starts(neighbour)[0] == starts[edge]
            others = np.delete(empty.to_numpy(), edge)
            if room and len(others) and empty[edge] > np.quantile(others, USUAL_EDGE, method="higher"):
                found.append(starts[edge])
        return found


def roll_up(
    frame: pd.DataFrame,
    id: str | None,
    period: Period,
    targets: list[str],
    aggregate: str = "sum",
    scaled: bool = False,
) -> pd.DataFrame:
    """A row for each series and period. Numbers that are no target give their mean, and text its first value.

    In a `scaled` sum, a missing value counts as the mean of its period's others.
    """
    groups = frame.groupby([series_codes(frame, id), period.starts(frame.index)], sort=False)
    columns = {}
    for name in frame:
        if name not in targets:
            columns[name] = groups[name].agg("mean" if frame[name].dtype == float else "first")
        elif aggregate in ("mean", "last"):
            columns[name] = groups[name].agg(aggregate)
        else:
            columns[name] = groups[name].sum(min_count=1)
            if scaled:
                columns[name] += groups[name].mean() * (groups.size() - groups[name].count())
    return pd.DataFrame(columns).droplevel(0).rename_axis(frame.index.name)


def past_times(frame: pd.DataFrame, targets: list[str]) -> pd.Index:
    """The times of the rows that have a target."""
    return frame.index[frame[targets].notna().any(axis=1)]


def with_zeros(frame: pd.DataFrame, id: str | None, calendar: Calendar, targets: list[str]) -> pd.DataFrame:
    """With a target of zero at each time that is absent between a series' first row and the table's last target."""
    series, last = series_codes(frame, id), past_times(frame, targets).max()
    rows, counts = calendar.gaps(frame.index, series, holidays=True)
    ends = np.append(np.flatnonzero(np.diff(series)), len(frame) - 1)
    rows, counts = np.append(rows, ends), np.append(counts, np.full(len(ends), np.iinfo(int).max))
    counts = np.minimum(counts, calendar.distances(frame.index[rows], pd.Index([last]))).clip(0)
    filled = calendar.insert(frame, id, rows[counts > 0], counts[counts > 0])
    if filled is not frame:
        sizes = np.ones(len(frame), int)
        sizes[rows] += counts
        added = np.ones(len(filled), bool)
        added[np.cumsum(sizes) - sizes] = False
        filled.loc[added, targets] = 0.0
    return filled


def check_absent(frame: pd.DataFrame, id: str | None, calendar: Calendar, target: str) -> None:
    """Asks what absent rows mean if they may be zeros, and are so many that the forecast depends on it."""
    series, values = series_codes(frame, id), frame[target].reset_index(drop=True)
    rows, counts = calendar.gaps(frame.index, series, holidays=True)
    log = not calendar.even and calendar.kind != "numbers"
    if not log and counts.sum() <= STRAY * len(frame):
        return
    if (values < 0).mean() > REFUNDS or (not log and (values == 0).mean() >= STRAY):  # it writes its zeros out
        return
    each, gaps = values.groupby(series), pd.Series(counts).groupby(series[rows])
    level = (each.diff() ** 2).groupby(series).mean() < 2 * (1 - PERSISTENT) * each.var()
    if log:
        if each.size()[~level].sum() > len(frame) / 2:
            raise UserError(
                "The times are uneven, like those of single sales. Pass --every day (or week, month, ...) to add the "
                "rows up, --absent zero if a time without a row had none, or --absent missing to take the rows in turn."
            )
        return
    present = each.size()
    absent, longest = (part.reindex(present.index, fill_value=0) for part in (gaps.sum(), gaps.max()))
    absent -= longest.where(longest < present, 0)  # one gap is an outage, unless it outweighs the rows
    share, near_zero = absent / (absent + present), each.min() <= 2 * each.std().clip(lower=1)
    doubtful = (share > MOST_ABSENT) | (~level & ((share > MANY_ABSENT) | (near_zero & (share > SOME_ABSENT))))
    if absent[doubtful].sum() > STRAY * len(frame):
        example = calendar.after(frame.index[rows[:1]], 1).astype(str)[0]
        raise UserError(
            f"The table has a row {calendar}, but none for {counts.sum():,} such times, the first of them {example}. "
            f"Pass --absent zero if {target!r} was zero then, or --absent missing if it was not recorded."
        )


def find_flags(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """The columns that mark some rows and are else blank. A mark is a 1, a word or, if rare, one number or words."""
    flags = []
    for name in names:
        if blanks := frame[name].isna().sum():
            counts = frame[name].value_counts()
            marks, rare = counts.drop(0, errors="ignore"), blanks > counts.sum()
            if frame[name].dtype == "category":
                flags += [name] * bool(rare or len(marks) == 1)
            elif len(marks) == 1 and (rare or marks.index[0] == 1) and counts.get(0.0, 0) <= STRAY * blanks:
                flags.append(name)
    return flags


def fill_flags(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """With 0 for each blank in these columns, or "none" among words."""
    for name in names:
        column = frame[name]
        if column.dtype == "category":
            column = column.cat.set_categories(column.cat.categories.astype("str").union(["none"]))
        frame = frame.assign(**{name: column.fillna("none" if column.dtype == "category" else 0.0)})
    return frame
