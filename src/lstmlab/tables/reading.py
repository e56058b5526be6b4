"""What a user may say about a table: the options, and column names as people type them."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from lstmlab.errors import UserError, unknown

type Names = str | Sequence[str] | None
type Flag = Callable[[str], str]  # from an option's name to what the user types
CHOICES = {
    "dates": ("day-first", "month-first", "year-first"),
    "decimal": (".", ","),
    "aggregate": ("sum", "mean", "last", "count"),
    "absent": ("zero", "missing"),
}


@dataclass(frozen=True)
class Reading:
    """How to read a table where it leaves something open.

    Args:
        missing: Words or numbers that mean no value, as `-200` or, for one column, `Close=0`.
        real: Numbers that look like missing-value codes but are true values.
        dates: "day-first", "month-first" or "year-first".
        decimal: "." or ",".
        encoding: Of the file's text.
    """

    missing: list[str | float] | str | float | None = None
    real: list[str | float] | str | float | None = None
    dates: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        """From a user's keywords, as plain data that a config can store."""
        names = [field.name for field in fields(cls)]
        for name in options.keys() - names:
            raise unknown("argument", name, names)
        single = (*CHOICES, "encoding", "every", "future")
        plain: Any = {name: value if name in single else as_list(value) or None for name, value in options.items()}
        return cls(**plain)

    def check_choices(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name, None)) not in (None, *choices):
                raise unknown(f"value of {name}", value, choices)

    def check_columns(self, columns: Iterable[str]) -> None:
        """Refuses `Colse=0`, which would do nothing."""
        named = (entry.rpartition("=")[0] for entry in as_list(self.missing) + as_list(self.real))
        find_columns([name for name in named if name], columns)


@dataclass(frozen=True)
class SeriesReading(Reading):
    """The columns of a time series, and how to read them.

    Args:
        target: What to forecast.
        inputs: Other columns whose past may help.
        known: Columns whose future is known.
        time: The time column or columns, found if not given. "none" takes the rows in order.
        id: The column or columns that tell several series apart.
        every: The step to roll rows up to: "15min", "hour", "day", "week", "month", "quarter" or "year".
        aggregate: How the rows of a period make its target: "sum" (the default), "mean", "last" or "count".
        absent: What a time without a row means: "zero" or "missing".
        future: A table of the known inputs' coming values: a path or a DataFrame.
    """

    target: list[str] | str | None = None
    inputs: list[str] | str | None = None
    known: list[str] | str | None = None
    time: list[str] | str | None = None
    id: list[str] | str | None = None
    every: str | None = None
    aggregate: str | None = None
    absent: str | None = None
    future: Any = None


def amended(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The options that a run stored, with those for a newer table. Values that mean "missing" or "real" add up."""
    lists = {name: as_list(stored.get(name)) + as_list(given[name]) for name in ("missing", "real") if name in given}
    return stored | given | lists


def forecast_flag(option: str) -> str:
    return f"--{option}"


def train_flag(option: str) -> str:
    return "--data.time" if option == "time" else f"--data.reading.{option}"


def as_list(names: object) -> list[str]:
    """None, one value or several, as a list of strings."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [str(name) for name in names]
    return [] if names is None else [str(names)]


def fold(name: str) -> str:
    """What is left of a name when case, width, spaces and underscores do not count."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_columns(names: Names, columns: Iterable[str]) -> list[str]:
    """The table's own spelling of each name, without repeats."""
    columns = list(columns)
    found = []
    for name in as_list(names):
        matches = [name] if name in columns else [column for column in columns if fold(column) == fold(name)]
        if not matches:
            raise unknown("column", name, columns)
        twins = matches + [column for column in columns if column == f"{matches[0]} (2)"]
        if len(twins) > 1:
            raise UserError(f"Several columns are called {name!r}: {', '.join(twins)}. Rename all but one of them.")
        found.append(matches[0])
    return list(dict.fromkeys(found))


def distinct(names: Iterable[str]) -> list[str]:
    """Names without stray spaces. A blank one becomes `column3`, a repeated one `name (2)`."""
    seen: Counter[str] = Counter()
    result: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or f"column{position}"
        unique = name
        while unique in result:
            seen[name] += 1
            unique = f"{name} ({seen[name] + 1})"
        result[unique] = None
    return list(result)
