"""A file or a user's frame, opened as named columns that remember where their cells came from."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from lstmlab.errors import UserError, unknown
from lstmlab.tables import limits
from lstmlab.tables.grid import split_text, split_workbook
from lstmlab.tables.layout import find_table
from lstmlab.tables.names import distinct
from lstmlab.tables.numbers import decimal_votes
from lstmlab.tables.text import decode, read_bytes

Origin: TypeAlias = str | Path | pd.DataFrame


@dataclass
class Source:
    cells: pd.DataFrame  # indexed by line in the file, or by row
    notes: list[str] = field(default_factory=list)  # the account of the reading so far
    unit: str = "row"
    separator: str | None = None
    decimal: str | None = None  # as the user gave it
    index: list[str] = field(default_factory=list)  # columns that were a frame's index

    def place(self, position: int | np.integer) -> str:
        return f"{self.unit} {self.cells.index[position]}"

    def bad_cell(self, name: str, bad: np.ndarray, problem: str, fix: str) -> UserError:
        """The error for the first of the cells that `bad` marks."""
        cell, others = self.cells[name].iloc[bad.argmax()], bad.sum() - 1
        shown = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell)[:60])
        more = f" ({others:,} more like it)" if others else ""
        return UserError(f"On {self.place(bad.argmax())}, column {name!r}: {shown} {problem}{more}. {fix}")

    def text(self, name: str) -> pd.Series:
        """A column as stripped strings, "" where empty."""
        cells = self.cells[name] if self.unit == "line" else self.cells[name].astype("str").str.strip()
        return cells.fillna("") if cells.hasnans else cells

    @property
    def uses_points(self) -> bool:
        """Whether 1.234 is surely a little over one."""
        if self.decimal or self.separator == ";":
            return self.decimal == "." or (not self.decimal and self._votes > 0)
        return self._votes >= 0

    def decimal_mark(self, name: str, sample: pd.Series) -> str:
        """The column's own cells decide, then the other columns. Is 1,234 a thousand? If nothing tells, ask."""
        if self.decimal:
            return self.decimal
        votes, ambiguous = decimal_votes(sample)
        if ambiguous and not votes:
            votes = self._votes
            usual = self.separator == "," or (self.separator != ";" and not sample.str.contains(",").any())
            if not votes and not usual:
                marked = self.text(name).str.contains("[.,]").to_numpy()
                fix = "Pass --decimal , or --decimal . to name the decimal mark."
                raise self.bad_cell(name, marked, "may hold a decimal mark or a thousands mark", fix)
        return "," if (votes or (self.separator == ";" and self._votes)) < 0 else "."

    @cached_property
    def _votes(self) -> int:
        texts = spread(self.cells.iloc[:, :50], 200).select_dtypes(["object", "string"])
        return decimal_votes(pd.Series(texts.to_numpy().ravel(), dtype="str"))[0]


def spread(rows: pd.Series | pd.DataFrame, count: int = 1000) -> pd.Series | pd.DataFrame:
    """A sample from end to end, in ten runs: slices of a long column of text are far cheaper than single rows."""
    if len(rows) <= count:
        return rows
    run = count // 10
    return pd.concat([rows.iloc[start : start + run] for start in np.linspace(0, len(rows) - run, 10).astype(int)])


def open_source(origin: Origin, wanted: list[str], decimal: str | None, encoding: str | None) -> Source:
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ["'.'", "','"])
    if isinstance(origin, pd.DataFrame | pd.Series):
        source = _from_frame(origin.to_frame() if isinstance(origin, pd.Series) else origin)
    elif isinstance(origin, str | Path):
        source = _from_file(origin, wanted, encoding)
    else:
        raise UserError(f"Expected the path of a table or a pandas DataFrame, not {type(origin).__name__}.")
    source.decimal = decimal
    return source


def _from_file(path: str | Path, wanted: list[str], encoding: str | None) -> Source:
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return _from_frame(_parquet(data, path))
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is an old-style or password-protected workbook. Save it as plain xlsx or CSV.")
    if data.startswith(b"PK\x03\x04"):
        grid, sheet = split_workbook(data, wanted)
        notes, separator = [f"Sheet: {sheet}"], None
    else:
        text = decode(data, path, encoding)
        del data
        notes, (grid, separator) = [], split_text(text)
    return Source(find_table(grid, wanted, notes), notes, "line", separator)


def _parquet(data: bytes, path: str | Path) -> pd.DataFrame:
    import pyarrow.parquet  # only these files pay for the import

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
        return file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file ({error}).") from None


def _from_frame(frame: pd.DataFrame) -> Source:
    limits.check_shape(*frame.shape)
    if frame.empty:
        raise UserError("The table is empty.")
    labels = frame.columns
    if labels.nlevels > 1:  # Close/AAPL is called Close, unless there is also a Close/MSFT
        first = labels.get_level_values(0)
        labels = first if first.is_unique else [" ".join(map(str, label)) for label in labels]
    names = distinct(str(label) for label in list(labels))
    columns = {name: cells.array for name, (_, cells) in zip(names, frame.items(), strict=True)}
    index = {}
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        name = ("time" if level.dtype.kind == "M" else "index") if level.name is None else str(level.name)
        if name in columns and level.dtype.kind == "M" != columns[name].dtype.kind:
            name += " (index)"
        if name not in columns and (level.name is not None or level.dtype.kind not in "iu"):
            index[name] = level.array
    return Source(pd.DataFrame(index | columns, copy=False), index=list(index))
