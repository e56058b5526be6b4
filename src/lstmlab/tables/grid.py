"""Delimited text and workbooks as a grid: a frame of stripped strings, indexed by line, with no header yet.

A blank cell is "". A cell that a short line lacks is NaN.
"""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from itertools import islice, zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lstmlab.errors import UserError
from lstmlab.tables import limits
from lstmlab.tables.names import fold
from lstmlab.tables.numbers import MEASURES

SAMPLE_CHARACTERS = 1_000_000
SAMPLE_LINES = 300


def split_text(text: str) -> tuple[pd.DataFrame, str]:
    """The grid of a CSV or the like, and its separator."""
    if text.lstrip()[:2].lower() in ('{"', "[{", "{\n", "[\n", "<!", "<?", "<h"):
        raise UserError("The file holds JSON, HTML or XML, not a table. Save it as CSV, xlsx or Parquet.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if declared := re.match(r'"?sep=(.)"?\n', text):
        text = text[declared.end() - 1 :]
    try:
        separator = declared[1] if declared else _separator(text[:SAMPLE_CHARACTERS])
        if separator == " ":  # columns aligned with runs of spaces
            text = pc.replace_substring_regex(text, r"(?m)^ +| +$", "").as_py()
            text = pc.replace_substring_regex(text, " +", " ").as_py()
        elif f'{separator} "' in text[:SAMPLE_CHARACTERS]:  # Arrow sees a quote only straight after the separator
            text = text.replace(f'{separator} "', f'{separator}"')
        return _split(text, separator), separator
    except (csv.Error, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot split the file into cells ({error}). Is a quote left open?") from None


def _widths(sample: str, separator: str) -> list[int]:
    lines = (line.strip(" \n") for line in io.StringIO(sample) if line.strip() and not line.startswith("#"))
    return [len(row) for row in islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), SAMPLE_LINES)]


def _separator(sample: str) -> str:
    """The mark that cuts the most lines into one number of cells. Commas lose ties, since numbers hold them too."""
    shares = {}
    for mark in "\t;|," if re.search(rf"[$€£] \d|\d (?:[€%]|{MEASURES})\n", sample) else "\t;|, ":
        try:
            widths = _widths(sample, mark)
        except csv.Error:
            continue
        for width, count in Counter(widths).most_common(1):
            cut = sum(other > 1 for other in widths) / len(widths)
            if cut > 0.5 and (mark != " " or (width in widths[:1] and count == len(widths))):
                shares[mark] = round(cut + count / len(widths), 1) - 2 * (mark == " ")
    # A lone column of 1,5 or 1,500 under a header with no comma
    if re.fullmatch(r"[^,\n]*[^\d\s,.][^,\n]*\n(?:[-+$€£]?[\d.]*(?:,[\d.]+)*\n)+", sample[: sample.rfind("\n") + 1]):
        return ";"
    best = max(shares, key=shares.__getitem__, default=",")
    # Titles and footers may favour the comma, but a table with tabs or semicolons in nearly every line means them.
    return next((mark for mark in "\t;" if shares.get(mark, 0) >= 1.6), best)


def _split(text: str, separator: str) -> pd.DataFrame:
    widths = _widths(text[:SAMPLE_CHARACTERS], separator) or [1]
    width = Counter(widths).most_common(1)[0][0]
    lines = text.count("\n") + (not text.endswith("\n"))
    limits.check_shape(lines, max(widths))
    ragged = {}  # Arrow is fast but takes one width; it hands other lines back

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode() or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    numbers = np.delete(np.arange(1, len(table) + len(ragged) + 1), np.array(list(ragged), int) - 1)
    grid = table.to_pandas().set_axis(range(width), axis=1).set_axis(numbers)
    del table
    if ragged:
        rows = list(csv.reader(ragged.values(), delimiter=separator))
        limits.check_shape(lines, max(map(len, rows)))
        others = pd.DataFrame(dict(enumerate(zip_longest(*rows))), index=list(ragged), dtype="str")
        grid = pd.concat([grid, others]).sort_index().astype("str")
    if len(grid) < lines:  # some quoted cells hold line breaks
        breaks = sum(grid[column].str.count("\n").fillna(0).to_numpy(int) for column in grid)
        grid.index += np.cumsum(breaks) - breaks
        _check_quotes(grid, np.asarray(breaks), separator)
    return pd.DataFrame({column: cells.str.strip() for column, cells in grid.items()}, copy=False)


def _check_quotes(grid: pd.DataFrame, breaks: np.ndarray, separator: str) -> None:
    """A stray quote swallows the lines after it, which shows as a cell that holds whole rows."""
    whole_row = rf"\n[^\n]*\d(?:[^\n]*{re.escape(separator)}\S){{{max(grid.shape[1] - 1, 1)}}}[^\n]*\n"
    for _, cells in grid[breaks > 0].items():
        if (swallowed := cells.str.contains(whole_row)).any():
            raise UserError(f"A quote opens on line {swallowed.idxmax()} and swallows the rows after it. Remove it.")


def split_workbook(data: bytes, wanted: list[str]) -> tuple[pd.DataFrame, str]:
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
    grids = {
        name: sheet.fillna("").astype("str").apply(lambda cells: cells.str.strip()) for name, sheet in sheets.items()
    }
    tops = {name: {*map(fold, grid.head(SAMPLE_LINES).to_numpy().ravel())} for name, grid in grids.items()}
    name = max(grids, key=lambda name: ({*map(fold, wanted)} <= tops[name], grids[name].size))
    return grids[name].set_axis(grids[name].index + 1), name
