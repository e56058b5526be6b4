"""Numbers that stand for "no value": -9999, -200, a price of 0."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from lstmlab.errors import UserError
from lstmlab.tables.columns import as_numbers
from lstmlab.tables.names import fold
from lstmlab.tables.reading import Flag

NINES = re.compile(r"-?99+(\.9+)?|-?999+\d\.?9*|-?3276[78]|65535|-?[\d.]+e\+[23]\d")  # and the ends of number formats
ROUND = re.compile(r"-[1-9]00+|-(\d)\1\1+")
PRICE = re.compile(r"price|close|^(adj)?(open|high|low|last|bid|ask|nav)$|价|收盘|开盘|净值")
AMOUNT = re.compile(
    r"sale|sold|revenue|count|volume|qty|quantity|unit|order|demand|visit|customer|rain|precip|snow|output|production"
    r"|generation|change|return|discount|量|额|数"
)


@dataclass
class StandIns:
    """What the user said of such numbers, and what was found. An entry is `-200`, or `Close=0` for one column."""

    missing: list[str]
    real: list[str]
    flag: Flag
    ordered: bool = True  # whether rows are steps in time, so that a leap to zero tells something
    found: dict[str, str] = field(default_factory=dict)  # entry -> line of the account
    accepted: list[str] = field(default_factory=list)  # suspects that proved real; a few newer rows might not prove it

    def options(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """What was said and found of these columns, as the options that settle the same for newer rows."""
        kept = {"", *map(fold, columns)}
        entries = {"missing": self.missing + list(self.found), "real": self.real + self.accepted}
        return {key: [entry for entry in entries[key] if fold(entry.rpartition("=")[0]) in kept] for key in entries}

    def missing_in(self, name: str) -> list[str]:
        return _for_column(self.missing, name)

    def clear(self, name: str, values: np.ndarray, *, asked: bool) -> np.ndarray:
        """The values, in time order, with NaN for sure stand-ins. A doubtful one in an `asked` column is an error."""
        real = as_numbers(_for_column(self.real, name))
        judged, missing_flag, real_flag = values, self.flag("missing"), self.flag("real")
        for end in (np.fmin, np.fmax):
            while not np.isnan(value := end.reduce(judged)):
                if value in real:
                    judged = np.where(judged == value, np.nan, judged)
                    continue
                if not _suspect(value) or (value == 0 and not self.ordered):
                    break
                verdict = _verdict(name, judged, value)
                if verdict is None and asked:
                    self.accepted.append(f"{name}={value:.15g}")
                if verdict is None or (verdict == "doubtful" and not asked):
                    break
                hits, entry = values == value, f"{name}={value:.15g}"
                fact = (
                    f"{name!r} is {value:.15g} in {hits.sum():,} of {len(values):,} rows, apart from its other values"
                )
                if verdict == "doubtful":
                    raise UserError(
                        f"Column {fact}. Pass {missing_flag} {entry!r} if that means no value, or "
                        f"{real_flag} {entry!r} if it is a true one."
                    )
                if asked:
                    self.found[entry] = f"{fact}: read as missing ({real_flag} {entry!r} keeps it)"
                values, judged = np.where(hits, np.nan, values), np.where(hits, np.nan, judged)
        return values


def _for_column(entries: list[str], name: str) -> list[str]:
    parts = (entry.rpartition("=") for entry in entries)
    return [value for column, _, value in parts if not column or fold(column) == fold(name)]


def _suspect(value: float) -> bool:
    return value in (0, -1) or any(pattern.fullmatch(f"{value:.15g}") for pattern in (NINES, ROUND))


def _verdict(name: str, values: np.ndarray, value: float) -> str | None:
    """Whether the smallest or largest value is a "sure" stand-in, a "doubtful" one, or (None) a value like the rest."""
    nines = NINES.fullmatch(f"{value:.15g}")
    values = values[~np.isnan(values)]
    hits = values == value
    rest, count = values[~hits], hits.sum()
    if len(rest) < 5:
        return None
    if value == 0:
        return _zero_verdict(name, hits, rest) if rest.min() > 0 else None
    distances = np.unique(np.abs(rest - value))
    gap, span = distances[0], distances[-1] - distances[0]
    lone_negative = value < 0 <= rest.min()
    if value < -1 and (lone_negative or gap > span / 2) and (span or nines):
        if (value <= -999 and nines) or (count >= (3 if nines else 10) and len(distances) >= 10):
            return "sure"
        return "doubtful" if gap > span or (count >= 2 and len(distances) >= 10) else None
    if len(distances) < 10:  # flags and price lists have gaps by nature
        return "sure" if value >= 999 and gap > 20 * span > 0 else None
    if value == -1:  # a true minimum is rarer than the values just above it
        heaped = count >= 3 and count > 2 * (np.abs(rest - value) <= distances[2]).sum()
        return "doubtful" if lone_negative and (heaped or gap > max(span / 2, 10)) else None
    if value >= 999 and gap > span:
        return "sure" if count >= 3 or value >= 9999 else "doubtful"
    return "doubtful" if nines and count >= 3 and gap > span / 4 else None


def _zero_verdict(name: str, zeros: np.ndarray, rest: np.ndarray) -> str | None:
    """Rain and sales come down to zero or jump about. A level, such as a price, moves little and never gets near it."""
    if AMOUNT.search(fold(name)) and not fold(name).endswith("price"):
        return None
    moves = np.abs(np.diff(np.log(rest)))
    beside = rest[np.minimum(np.cumsum(~zeros)[zeros], len(rest) - 1)]  # the next value after each zero
    steps = np.abs(np.diff(rest))[moves > 0]
    if len(np.unique(rest)) < 5 or np.median(moves) > 0.1 or np.median(beside) < 5 * np.quantile(steps, 0.25):
        return None
    if PRICE.search(fold(name)):
        # Electricity prices and low temperatures do pass through zero, in large relative moves.
        return "sure" if np.quantile(moves, 0.9) < 0.15 else "doubtful" if rest.min() > np.median(rest) / 4 else None
    starts = np.flatnonzero(zeros & ~np.roll(zeros, 1))
    periodic = len(starts) > 3 and np.unique(np.diff(starts), return_counts=True)[1].max() > len(starts) / 2
    return "doubtful" if np.quantile(moves, 0.9) < 0.08 and zeros.mean() < 0.3 and not periodic else None
