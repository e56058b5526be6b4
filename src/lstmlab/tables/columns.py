"""Gives each column its type, floats or categories, and finds the numbers in it that mean "no value"."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from lstmlab.errors import UserError
from lstmlab.tables.cells import Cells, factorize, filled, spread
from lstmlab.tables.files import unprotect
from lstmlab.tables.numbers import MISSING_WORDS, NUMBER, blanked, parse_numbers, plain_numbers, value_shapes
from lstmlab.tables.reading import Flag, fold
from lstmlab.tables.source import Source

type Column = np.ndarray | ExtensionArray
MOST_CODES = 10  # a column with so few different values, among them words, holds codes such as 2, 4 and 5more
DOTTED_DATE = re.compile(r"\d+\.\d\d?\.\d+\.?(?: .*)?")  # 31.01.2024 is all digits and marks
RARE_SPELLING, COMMON_SPELLING = 2, 10  # times that a label occurs, at most and at least

type Verdict = Literal["code", "doubtful", "real"]
NINES = re.compile(r"-?99+(\.9+)?|-?999+\d\.?9*|-?3276[78]|65535|-?[\d.]+e\+[23]\d")  # and the ends of number formats
ROUND = re.compile(r"-[1-9]00+|-(\d)\1\1+")
FEW, MANY = 3, 10  # so many equal extremes are no accident; so many different values are no list of codes
SMALL_MOVE = 0.08  # nine in ten moves of a level, such as a price or a pressure, are a smaller share of it
WANDERS, WANDERS_FAR = 8, 50  # a level's spread, in usual moves. That of sales, which come afresh each row, is near 1
MOST_ZEROS = 0.3  # of the rows: more than outages take
JUDGED_ROWS = 200_000  # enough to tell a level from sales


def typed_column(source: Source, name: str, missing: Collection[str], *, asked: bool, numeric: bool = False) -> Column:
    """A column that was not `asked` for never raises: if it has bad cells it comes back as it is."""
    try:
        return _typed(source, name, missing, numeric)
    except UserError:
        if asked:
            raise
        return source.cells[name].array


def _typed(source: Source, name: str, missing: Collection[str], numeric: bool) -> Column:
    cells = source.cells[name]
    if cells.dtype.kind in "fiub":
        numbers = cells.to_numpy(float, na_value=np.nan)
    elif not numeric and (cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.CategoricalDtype)):
        return cells.array
    else:
        numbers = _from_text(source, name, missing, numeric)
        if isinstance(numbers, pd.Categorical):
            return numbers
    if codes := _as_numbers(missing):
        numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
    if (infinite := np.isinf(numbers)).any():
        fix = f"Correct it, or pass {source.flag('missing')}={numbers[infinite][0]}."
        raise source.bad_cell(name, infinite, "is not finite", fix)
    return numbers


def _from_text(source: Source, name: str, missing: Collection[str], numeric: bool) -> Column:
    text = blanked(source.text(name), missing) if missing else source.text(name)
    if source.has_points and (numbers := plain_numbers(text)) is not None:
        return numbers
    sample = value_shapes(text.take(spread(len(text))))
    if sample.total() < min(100, len(text) // 10):  # a sparse column
        sample = value_shapes(text)
    numbers_in_sample = sum(count for shape, count in sample.items() if _is_number(shape))
    if sample and {shape.lower() for shape in sample} <= {"true", "false"}:
        for word, digit in {"true": "1", "false": "0"}.items():
            text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    elif sample and not numeric and numbers_in_sample <= sample.total() / 2:
        return word_column(source, name, missing)
    decimal = source.decimal_mark(name, sample)
    if (numbers := plain_numbers(text, decimal)) is not None:
        return numbers
    text = blanked(text, MISSING_WORDS)
    numbers, present = parse_numbers(text, decimal), filled(text)
    if (bad := np.isnan(numbers) & present).any():
        if not numeric and _holds_codes(text.filter(present)):
            return word_column(source, name, missing)
        if not numbers_in_sample and np.isnan(numbers).all():
            raise source.bad_cell(name, bad, "is not a number", "Name a column of numbers.")
        fix = f"Correct it or, if it means that there is no value, pass it to {source.flag('missing')}."
        raise source.bad_cell(name, bad, "is not a number like the rest", fix)
    if numeric and (below := pc.sum(pc.starts_with(text, "<")).as_py()):
        source.notes.append(f"Values of {name!r} below a bound, such as <1, read as half of it: {below:,}")
    return numbers


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not DOTTED_DATE.fullmatch(cell)


def _holds_codes(cells: Cells) -> bool:
    values = cells.unique()
    return len(values) <= min(MOST_CODES, len(cells) / 2) and not all(map(_is_number, values.to_pylist()))


def word_column(source: Source, name: str, missing: Collection[str]) -> pd.Categorical:
    """A column as categories, whatever its cells look like. Among words, "None" is one more word."""
    codes, distinct = factorize(source.text(name))
    absent = MISSING_WORDS - {"none"} | {word.lower() for word in missing}
    suffix = ".0" if source.cells[name].dtype.kind == "f" else ""
    words = (word.removesuffix(suffix) for word in distinct.to_pylist())
    return _categories(codes, ["" if word.lower() in absent else word for word in words])[0]


def label_column(source: Source, name: str) -> pd.Categorical:
    """Ids or class labels. Every row needs one; NA is a label like any other, and 007 is not 7."""
    cells = source.cells[name]
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "iu":
        labels = pd.Categorical(cells)
        if not np.bincount(labels.codes + 1, minlength=len(labels.categories) + 1)[1:].all():
            labels = labels.remove_unused_categories()  # which sorts every row
    else:
        codes, distinct = factorize(source.text(name))
        words = pc.replace_substring_regex(distinct, r"^(-?\d+)\.0+$", r"\1")  # whole numbers that went through floats
        labels, respelt = _categories(codes, words.to_pylist())
        source.notes += [f"In {name!r}, {rare!r} is read as {usual!r}" for rare, usual in respelt.items()]
        if labels.categories.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            labels = labels.rename_categories(labels.categories.astype("int64"))
            labels = labels.reorder_categories(labels.categories.sort_values())
    if (blank := labels.isna()).any():
        raise source.bad_cell(name, blank, "names nothing", "Fill it in, or remove the row.")
    return labels


def _categories(codes: np.ndarray, spellings: list[str]) -> tuple[pd.Categorical, dict[str, str]]:
    """The column, and each rare spelling (NORTH, once) with the common one (North) that it joins.

    Two common spellings are two categories.
    """
    names = [unicodedata.normalize("NFC", unprotect(spelling)) for spelling in spellings]
    counts = np.bincount(codes)
    common = {fold(names[at]).rstrip("."): names[at] for at in np.flatnonzero(counts >= COMMON_SPELLING) if names[at]}
    rare = [names[at] for at in np.flatnonzero(counts <= RARE_SPELLING) if common and names[at]]
    respelt = {name: usual for name in rare if (usual := common.get(fold(name).rstrip("."), name)) != name}
    return pd.Categorical(pd.array([respelt.get(name, name) or None for name in names], "str"))[codes], respelt


def _as_numbers(words: Collection[str]) -> list[float]:
    """Those of the words that are numbers."""
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            continue
    return numbers


@dataclass
class Sentinels:
    """Missing-value codes, such as -9999: those that the user named, and those that a column's values show.

    An entry is `-200`, or `Close=0` for one column. A column's name plays no part in judging its values.
    """

    missing: list[str]
    real: list[str]
    flag: Flag
    found: dict[str, str] = field(default_factory=dict)  # entry -> line of the account
    accepted: list[str] = field(default_factory=list)  # suspects that proved real; a few newer rows might not prove it

    def options(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """What was said and found of these columns, as the options that settle the same for newer rows."""
        kept = {"", *map(fold, columns)}
        entries = {"missing": self.missing + list(self.found), "real": self.real + self.accepted}
        return {key: [entry for entry in entries[key] if fold(entry.rpartition("=")[0]) in kept] for key in entries}

    def missing_in(self, name: str) -> list[str]:
        return _for_column(self.missing, name)

    def clear(self, name: str, values: np.ndarray, series: np.ndarray | None, *, asked: bool) -> np.ndarray:
        """The values with NaN for each sure code. A doubtful one in an `asked` column is an error.

        `series` numbers each row's series if the rows are in time order, where a leap to zero tells something.
        """
        real, judged = _as_numbers(_for_column(self.real, name)), values
        for end in (np.fmin, np.fmax):  # only the smallest and the largest value are suspected
            while not np.isnan(value := end.reduce(judged)):
                if value not in real:
                    written = f"{value:.15g}"
                    if not (value in (0, -1) or NINES.fullmatch(written) or ROUND.fullmatch(written)):
                        break
                    verdict = _judge(judged, value) if value else _judge_zero(judged, series)
                    if asked:
                        self._record(name, written, verdict, f"{(values == value).sum():,} of {len(values):,}")
                    if verdict != "code":
                        break
                    values = np.where(values == value, np.nan, values)
                judged = np.where(judged == value, np.nan, judged)
        return values

    def _record(self, name: str, value: str, verdict: Verdict, share: str) -> None:
        entry, fact = f"{name}={value}", f"{name!r} is {value} in {share} rows, apart from its other values"
        missing, real = (f"{self.flag(option)} {entry!r}" for option in ("missing", "real"))
        if verdict == "doubtful":
            raise UserError(f"Column {fact}. Pass {missing} if that means no value, or {real} if it is a true one.")
        if verdict == "code":
            self.found[entry] = f"{fact}: read as missing ({real} keeps it)"
        else:
            self.accepted.append(entry)


def _for_column(entries: list[str], name: str) -> list[str]:
    parts = (entry.rpartition("=") for entry in entries)
    return [value for column, _, value in parts if not column or fold(column) == fold(name)]


def _judge(values: np.ndarray, value: float) -> Verdict:
    """Whether a smallest or largest value stands so far apart from the rest that it is a code."""
    nines = NINES.fullmatch(f"{value:.15g}")
    values = values[~np.isnan(values)]
    hits = values == value
    rest, count = values[~hits], hits.sum()
    if len(rest) < MANY / 2:
        return "real"
    distances = np.unique(np.abs(rest - value))
    gap, span, varied = distances[0], distances[-1] - distances[0], len(distances) >= MANY
    lone_negative = value < 0 <= rest.min()
    if value < -1 and (lone_negative or gap > span / 2) and (span or nines):
        outages = count >= MANY and (hits[1:] & hits[:-1]).sum() >= count / 3  # a fee of -100 does not come in runs
        if (nines and value <= -999) or (varied and (count >= FEW if nines else outages)):
            return "code"
        return "doubtful" if gap > span or (count > 1 and varied) else "real"
    if not varied:  # flags and price lists have gaps by nature
        return "code" if value >= 999 and gap > 20 * span > 0 else "real"
    if value == -1:  # a true minimum is rarer than the values just above it
        heaped = count >= FEW and count > 2 * (np.abs(rest - value) <= distances[2]).sum()
        return "doubtful" if lone_negative and (heaped or gap > max(span / 2, MANY)) else "real"
    if value >= 999 and gap > span:
        return "code" if count >= FEW or value >= 9999 else "doubtful"
    return "doubtful" if nines and count >= FEW and gap > span / 4 else "real"


def _judge_zero(values: np.ndarray, series: np.ndarray | None) -> Verdict:
    """Rain and sales come down to zero or jump about. A level, such as a price, cannot leap to zero and back."""
    zeros, rows = values == 0, np.flatnonzero(values > 0)[:JUDGED_ROWS]
    if series is None or len(rows) < MANY or zeros.mean() > MOST_ZEROS:
        return "real"
    logs = pd.Series(np.log(values[rows]))
    moves = logs.groupby(series[rows]).diff().abs()
    starts = np.flatnonzero(zeros & ~np.roll(zeros, 1))
    beside = values[starts[starts > 0] - 1]
    periodic = len(starts) > FEW and np.unique(np.diff(starts), return_counts=True)[1].max() > len(starts) / 2
    leaps = (beside > np.exp(logs.quantile(0.05))).sum() > len(beside) / 2  # not after a glide down to zero
    if periodic or not leaps or not moves.quantile(0.9) < SMALL_MOVE or not moves.median():
        return "real"
    wandering = (logs - logs.groupby(series[rows]).transform("mean")).std() / moves.median()
    return "code" if wandering > WANDERS_FAR else "doubtful" if wandering > WANDERS else "real"
