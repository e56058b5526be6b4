"""Delimited text and workbooks as a grid of cells, with no header yet."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lstmlab.errors import UserError
from lstmlab.tables import limits, threads
from lstmlab.tables.cells import TEXT, Cells, from_pandas, pick, stripped
from lstmlab.tables.names import fold
from lstmlab.tables.separator import SAMPLE_CHARACTERS, SAMPLE_LINES, count_cells, find_separator, first_lines

PIECE = 1 << 21  # characters that a thread splits at a time
LONGEST_ROW = 1 << 24  # bytes


@dataclass
class Grid:
    table: pa.Table  # stripped text: a blank cell is "", and one that a short line lacks is null
    lines: np.ndarray  # on which each row starts in the file

    def rows(self, positions: np.ndarray) -> "Grid":
        return Grid(pick(self.table, positions), self.lines[positions])


def split_text(text: str) -> tuple[Grid, str]:
    """The grid of a CSV or the like, and its separator."""
    if re.match(r'(?i)\s*(\{["\n]|\[[{\n]|<[!?h])', text):
        raise UserError("The file holds JSON, HTML or XML, not a table. Save it as CSV, xlsx or Parquet.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if declared := re.match(r'"?sep=([\t -~])"?\n', text):
        text = text[declared.end() - 1 :]
    sample = first_lines(text)
    separator = declared[1] if declared else find_separator(sample)
    if separator == " ":  # columns aligned with runs of spaces
        text = pc.replace_substring_regex(text, r"(?m)^ +| +$", "").as_py()
        text = pc.replace_substring_regex(text, " +", " ").as_py()
    elif '"' in text and f'{separator} "' in text[:SAMPLE_CHARACTERS]:
        text = text.replace(f'{separator} "', f'{separator}"')  # Arrow sees a quote only straight after the separator
    try:
        return _split(text or "\n", separator, count_cells(sample, separator) or [1]), separator
    except (csv.Error, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot split the file into cells ({error}). Is a quote left open?") from None


def _split(text: str, separator: str, widths: list[int]) -> Grid:
    lines, width = text.count("\n") + (not text.endswith("\n")), Counter(widths).most_common(1)[0][0]
    limits.check_shape(lines, max(widths))
    ragged: dict[int, str] = {}
    tables, count = [], 0
    for table, others in threads.each(lambda piece: _parse(text[piece], separator, width), _pieces(text), lines):
        tables.append(table)
        ragged |= {count + row: line for row, line in others.items()}
        count += len(table) + len(others)
    grid = Grid(pa.concat_tables(tables), np.arange(1, count + 1))
    if ragged:
        rows = list(csv.reader(ragged.values(), delimiter=separator))
        limits.check_shape(lines, max(map(len, rows)))
        both = pa.concat_tables(
            [grid.table, _table(pa.chunked_array([cells], TEXT) for cells in zip_longest(*rows))],
            promote_options="default",
        )
        at = np.array(list(ragged))
        grid.table = pick(
            both, np.insert(np.arange(len(grid.table)), at - np.arange(len(at)), range(count)[-len(at) :])
        )
    if count < lines:  # some quoted cells hold line breaks
        breaks = sum(pc.count_substring(cells, "\n").fill_null(0).to_numpy() for cells in grid.table.columns)
        grid.lines += np.cumsum(breaks) - breaks
        _check_quotes(grid.rows(np.flatnonzero(breaks)), separator)
    return grid


def _pieces(text: str) -> Iterator[slice]:
    """Runs of whole lines. After a quote a line may end inside a cell, so the rest is one piece."""
    start, quote = 0, text.find('"') % (len(text) + 1)
    while start < len(text):
        stop = text.find("\n", start + PIECE, quote) + 1 or len(text)
        yield slice(start, stop)
        start = stop


def _parse(text: str, separator: str, width: int) -> tuple[pa.Table, dict[int, str]]:
    """The rows of this width, since Arrow takes only one, and the text of the others by position."""
    ragged = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode()),
        # With threads of its own, Arrow does not number the rows that it hands back.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=LONGEST_ROW),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values='"' in text, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )
    return _table(table.columns), ragged


def _table(columns: Iterable[Cells]) -> pa.Table:
    return pa.table({str(position): stripped(cells) for position, cells in enumerate(columns)})


def _check_quotes(grid: Grid, separator: str) -> None:
    """A stray quote swallows the lines after it, which shows as a cell that holds whole rows."""
    whole_row = rf"\n[^\n]*\d(?:[^\n]*{re.escape(separator)}\S){{{max(grid.table.num_columns - 1, 1)}}}[^\n]*\n"
    for cells in grid.table.columns:
        if (row := pc.index(pc.match_substring_regex(cells, whole_row), True).as_py()) >= 0:
            raise UserError(f"A quote opens on line {grid.lines[row]} and swallows the rows after it. Remove it.")


def split_workbook(data: bytes, wanted: list[str]) -> tuple[Grid, str]:
    """The grid of the largest sheet among those that name the wanted columns, and that sheet's name."""
    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        limits.check_bytes(unpacked, limits.MAX_WORKBOOK_BYTES, "Unpacked, the workbook")
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            sheets = pd.read_excel(io.BytesIO(data), None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except UserError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or cell layer, each in its own way
        raise UserError(f"The file is not a readable xlsx workbook ({error}). Unpack it, or save it again.") from None
    sheets = {name: sheet.fillna("") for name, sheet in sheets.items()}
    tops = {name: {*map(fold, sheet.head(SAMPLE_LINES).to_numpy().ravel())} for name, sheet in sheets.items()}
    name = max(sheets, key=lambda name: ({*map(fold, wanted)} <= tops[name], sheets[name].size))
    table = _table(from_pandas(cells) for _, cells in sheets[name].items())
    return Grid(table, np.arange(1, len(table) + 1)), name
