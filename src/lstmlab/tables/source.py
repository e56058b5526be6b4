"""A file or a user's frame, opened as named columns that remember where their cells came from."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from lstmlab.errors import UserError
from lstmlab.tables import files
from lstmlab.tables.cells import Cells, as_cells, spread
from lstmlab.tables.layout import find_table
from lstmlab.tables.numbers import decimal_votes, value_shapes
from lstmlab.tables.reading import Flag, Reading, distinct, forecast_flag

VOTING_COLUMNS, VOTING_ROWS = 50, 200  # enough to tell a table's decimal mark
type Origin = str | Path | pd.DataFrame


@dataclass
class Source:
    cells: dict[str, pd.Series]
    lines: pd.Index  # each row's line in the file, or its number
    notes: list[str] = field(default_factory=list)  # the account of the reading so far
    unit: str = "row"
    separator: str | None = None
    index: list[str] = field(default_factory=list)  # columns that were a frame's index
    attrs: dict[str, Any] = field(default_factory=dict)  # a frame's own
    reading: Reading = field(default_factory=Reading)
    flag: Flag = forecast_flag

    def place(self, position: int | np.integer) -> str:
        return f"{self.unit} {self.lines[position]}"

    def bad_cell(self, name: str, bad: np.ndarray, problem: str, fix: str) -> UserError:
        """The error for the first of the cells that `bad` marks."""
        cell, others = self.cells[name].iloc[bad.argmax()], bad.sum() - 1
        shown = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell)[:60])
        more = f" ({others:,} more like it)" if others else ""
        return UserError(f"On {self.place(bad.argmax())}, column {name!r}: {shown} {problem}{more}. {fix}")

    def text(self, name: str) -> Cells:
        """A column as stripped strings, "" where empty."""
        return self.cells[name].array.__arrow_array__() if self.unit == "line" else as_cells(self.cells[name])

    def sample(self, name: str, count: int) -> Cells:
        """So many cells of `text`, from end to end."""
        rows = spread(len(self.lines), count)
        return self.text(name).take(rows) if self.unit == "line" else as_cells(self.cells[name].iloc[rows])

    @cached_property
    def has_points(self) -> bool:
        """Whether a point is surely the decimal mark."""
        if self.reading.decimal or self.separator != ",":
            return self.reading.decimal == "."
        return not any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in self._voters) or self._votes >= 0

    def decimal_mark(self, name: str, sample: Counter[str]) -> str:
        """The column's own shapes decide, then the other columns. Is 1,234 a thousand? If nothing tells, ask."""
        if self.reading.decimal:
            return self.reading.decimal
        votes, ambiguous = decimal_votes(sample)
        commas = any("," in shape for shape in sample)
        workbook = self.unit == "line" and not self.separator  # its true numbers have points, whatever its text has
        if not votes and (ambiguous or self.separator == ";") and (commas or not workbook):
            votes = self._votes
        usual = self.separator == "," or (self.separator != ";" and not commas)
        if ambiguous and not votes and not usual:
            marked = pc.match_substring_regex(self.text(name), "[.,]").to_numpy()
            flag = self.flag("decimal")
            fix = f"Pass {flag} , or {flag} . to name the decimal mark."
            raise self.bad_cell(name, marked, "may hold a decimal mark or a thousands mark", fix)
        return "," if votes < 0 else "."

    @cached_property
    def _voters(self) -> list[Cells]:
        texts = (name for name, cells in self.cells.items() if cells.dtype.kind in "OU")
        return [self.sample(name, VOTING_ROWS) for name in islice(texts, VOTING_COLUMNS)]

    @cached_property
    def _votes(self) -> int:
        return sum(decimal_votes(value_shapes(cells))[0] for cells in self._voters)


def open_source(origin: Origin, wanted: list[str], reading: Reading, flag: Flag) -> Source:
    """`wanted` are names that the header is expected to hold."""
    reading.check_choices()
    if isinstance(origin, pd.DataFrame | pd.Series):
        source = _from_frame(origin.to_frame() if isinstance(origin, pd.Series) else origin)
    elif isinstance(origin, str | Path):
        source = _from_file(origin, wanted, reading.encoding, flag("encoding"))
    else:
        raise UserError(f"Expected the path of a table or a pandas DataFrame, not {type(origin).__name__}.")
    source.reading, source.flag = reading, flag
    return source


def _from_file(path: str | Path, wanted: list[str], encoding: str | None, encoding_flag: str) -> Source:
    notes: list[str] = []
    data = files.read_bytes(path, wanted, notes)
    if data.startswith(b"PAR1"):
        return _from_frame(files.read_parquet(data, path))
    if data.startswith((files.ZIP, files.XLS)):
        (grid, sheet), separator = files.split_workbook(data, wanted), None
        notes.append(f"Sheet: {sheet}")
    else:
        text, found = files.decode(data, path, encoding, encoding_flag)
        if not encoding:
            files.check_not_garbled(wanted, data, text, encoding_flag)
        del data
        notes += [f"Encoding: {found} ({encoding_flag} names another)"] * (found in files.LOOKALIKES)
        grid, separator = files.split_text(text)
    body = find_table(grid, wanted, notes)
    cells = {name: pd.Series(body.table[name], dtype="str", copy=False) for name in body.table.column_names}
    return Source(cells, pd.Index(body.lines, copy=False), notes, "line", separator)


def _from_frame(frame: pd.DataFrame) -> Source:
    files.check_shape(*frame.shape)
    if frame.empty:
        raise UserError("The table is empty.")
    labels = frame.columns
    if labels.nlevels > 1:  # Close/AAPL is called Close, unless there is also a Close/MSFT
        first = labels.get_level_values(0)
        labels = first if first.is_unique else [" ".join(map(str, label)) for label in labels]
    names = distinct(str(label) for label in list(labels))
    columns = {name: cells for name, (_, cells) in zip(names, frame.items(), strict=True)}
    index = {}
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        name = ("time" if level.dtype.kind == "M" else "index") if level.name is None else str(level.name)
        if name in columns and level.dtype.kind == "M" != columns[name].dtype.kind:
            name += " (index)"
        if name not in columns and (level.name is not None or level.dtype.kind not in "iu"):
            index[name] = pd.Series(level.array, copy=False)
    return Source(index | columns, pd.RangeIndex(len(frame)), index=list(index), attrs=frame.attrs)
