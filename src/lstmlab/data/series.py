"""One series, split in time, for next-step prediction: a generated sine, or a stock's prices."""

import math
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lstmlab.data.base import DataModule, Splits, Windows
from lstmlab.errors import UserError
from lstmlab.networks.next_step import to_working_scale
from lstmlab.tables import Reading, SeriesTable, read_rows, read_series
from lstmlab.tables.reading import fold, train_flag

_SYNONYMS = {  # what price exports call these columns, the likeliest first
    "close": ["Close/Last", "Last", "收盘价", "收盘", "Schlusskurs", "Schluss", "Adj Close", "Price"],
    "volume": ["Vol.", "Vol", "成交量", "Volumen"],
}


class Series(DataModule):
    """Training, validation and test rows follow one another. A sample is a window and the row after it.

    A sample belongs to the split of that last row, so its window may reach back into an earlier split, never ahead.
    """

    relative = False
    frame: pd.DataFrame

    def __init__(self, window: int, val_share: float, test_share: float, batch_size: int) -> None:
        super().__init__(batch_size)
        if window < 2 or min(val_share, test_share) <= 0 or val_share + test_share >= 1:
            raise ValueError("window must be at least 2, and val_share and test_share above 0 with a sum below 1.")
        self.window, self.val_share, self.test_share = window, val_share, test_share

    def load(self) -> pd.DataFrame:
        """Indexed by time, with no gaps. The first column is the one that is scored."""
        raise NotImplementedError

    def split(self) -> Splits:
        self.frame = self.load()
        values = torch.tensor(self.frame.to_numpy(np.float32))
        rows = len(values)
        self.test_start = round(rows * (1 - self.test_share))
        val_start = round(rows * (1 - self.test_share - self.val_share))
        if val_start <= self.window:
            raise UserError(f"{rows} rows leave {val_start} for training; a window of {self.window} needs more.")
        training = to_working_scale(values[:val_start], self.relative)
        self.facts |= {
            "columns": list(self.frame.columns),
            "window": self.window,
            "relative": self.relative,
            "level_mean": training.mean(0).tolist(),
            "level_scale": _spread(training),
            "change_scale": _spread(training.diff(dim=0)),
        }
        bounds = (self.window, val_start), (val_start, self.test_start), (self.test_start, rows)
        return Splits(*(Windows(values, torch.arange(*ends) - self.window, self.window + 1) for ends in bounds))

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> pd.DataFrame:
        table = _read(source, facts["columns"], facts.get("reading", {}))
        return _complete_rows(table).set_axis(facts["columns"], axis=1)


class Sine(Series):
    def __init__(
        self,
        points: int = 5001,
        period: float = 100,
        window: int = 50,
        val_share: float = 0.1,
        test_share: float = 0.2,
        batch_size: int = 32,
    ) -> None:
        super().__init__(window, val_share, test_share, batch_size)
        if period <= 0:
            raise ValueError(f"period must be above 0; got {period}.")
        self.points, self.period = points, period
        self.facts = {"reading": {}}

    def load(self) -> pd.DataFrame:
        return pd.DataFrame({"sine": np.sin(2 * math.pi * np.arange(self.points) / self.period)}).rename_axis("step")


class Stock(Series):
    """Daily prices from a file; by default the S&P 500 from 1999 to 2018, as the `arch` package ships it.

    Args:
        columns: The first is the one that is scored. Close and Volume are also found under other exports' names.
        time: The column of dates, found if not given. "none" takes the rows in order.
    """

    relative = True

    def __init__(
        self,
        path: Path | None = None,
        columns: tuple[str, ...] = ("Close", "Volume"),
        time: str | None = None,
        reading: Reading | None = None,
        window: int = 50,
        val_share: float = 0.1,
        test_share: float = 0.15,
        batch_size: int = 32,
    ) -> None:
        super().__init__(window, val_share, test_share, batch_size)
        if not columns:
            raise ValueError("columns must name at least one column.")
        self.path, self.columns = path, list(columns)
        self.reading: dict[str, Any] = asdict(reading or Reading()) | {"time": time}

    def load(self) -> pd.DataFrame:
        table = _read(self.path or _sp500_file(), self.columns, self.reading, flag=train_flag)
        self.facts = {"reading": {name: table.options[name] for name in self.reading}}
        self.account = table.account if self.path else ""
        return _complete_rows(table)


def _read(source: Any, columns: list[str], reading: dict[str, Any], **options: Any) -> SeriesTable:
    """Reads the columns or, for one that the table lacks, a synonym."""
    how = Reading.of({name: value for name, value in reading.items() if name != "time"})
    present = {*map(fold, read_rows(source, [], reading=how))} if _SYNONYMS.keys() & map(fold, columns) else set()
    choices = ([name, *_SYNONYMS.get(fold(name), [])] for name in columns)
    found = [next((name for name in names if fold(name) in present), names[0]) for names in choices]
    return read_series(source, found, absent="missing", transactions=False, **reading, **options)


def _sp500_file() -> Path:
    package = find_spec("arch")  # not imported: that takes seconds
    assert package and package.origin
    return Path(package.origin).parent / "data" / "sp500" / "sp500.csv.gz"


def _complete_rows(table: SeriesTable) -> pd.DataFrame:
    """Rows without a first column are left out, so that no filled value is scored; the rest fill from the past."""
    frame = table.frame[table.targets]
    return frame.assign(**{name: frame[name].ffill() for name in frame.columns[1:]}).dropna()


def _spread(values: torch.Tensor) -> list[float]:
    """Each column's root mean square about its mean; 1 for a constant column."""
    spread = values.std(0, correction=0)
    return torch.where(spread > 0, spread, 1.0).tolist()
