"""From a file to a grid of text cells with no header yet, and from a frame to a CSV file."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product, zip_longest
from pathlib import Path
from typing import IO, Any, TextIO

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lstmlab.errors import UserError
from lstmlab.tables.cells import TEXT, Cells, as_cells, stripped
from lstmlab.tables.numbers import MEASURES
from lstmlab.tables.reading import fold

MAX_BYTES = 1_000_000_000  # of a file, after unpacking
MAX_WORKBOOK_BYTES = 200_000_000  # unpacked; a workbook is read a cell at a time
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 20_000_000, 20_000, 100_000_000
LONGEST_ROW = 1 << 24  # bytes
SAMPLE_CHARACTERS, SAMPLE_LINES = 1_000_000, 300  # from which the separator is told
NEARLY_EVERY_LINE = 1.6  # a separator's score, of at most 2
LOOKALIKES = ("gb18030", "cp1252")  # a few letters in either can pass for another encoding
ZIP, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SPACED_UNIT = re.compile(rf"(?m) (?:(?<=[$€£] )\d|(?<=\d )(?:[€%]|{MEASURES})$)")
# A column of 1,5 or 1,500 under a header with no comma
_LONE_COLUMN = re.compile(r"(?=.*[^\d\s,.])[^,\n]*\n(?:[-+$€£]?[\d.,]*\n)+")


@dataclass
class Grid:
    table: pa.Table  # stripped text: a blank cell is "", and one that a short line lacks is null
    lines: np.ndarray  # on which each row starts in the file

    def rows(self, positions: np.ndarray) -> Grid:
        """The rows at these rising positions. A single run of them is not copied."""
        run = len(positions) and positions[-1] - positions[0] < len(positions)
        table = self.table.slice(positions[0], len(positions)) if run else self.table.take(positions)
        return Grid(table, self.lines[positions])


def check_bytes(size: int, limit: int, what: object) -> None:
    if size > limit:
        raise UserError(
            f"{what} holds more than the limit of {limit / 1e6:,.0f} MB. Save only the rows and columns that you need, "
            "as CSV or Parquet."
        )


def check_shape(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UserError(
            f"The table has {rows:,} rows by {columns:,} columns; the limits are {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Keep only the rows and columns that you need."
        )


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """The text of a file, which may be compressed. Without `encoding`: UTF-8, UTF-16, GB18030 or Windows-1252."""
    return decode(read_bytes(path, [], []), path, encoding, "--data.encoding")[0]


def read_bytes(path: str | Path, wanted: list[str], notes: list[str]) -> bytes:
    """The file's content, unpacked."""
    try:
        with Path(path).expanduser().open("rb") as file:
            unpack = next((unpack for magic, unpack in COMPRESSIONS.items() if file.peek(8).startswith(magic)), None)
            data = _limited(unpack(file) if unpack else file, path)
        if data.startswith(ZIP):
            data = _unzipped(data, path, wanted, notes)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if not data:
        raise UserError(f"{path} is empty.")
    return data


def _limited(stream: IO[bytes], path: str | Path) -> bytes:
    data = io.BytesIO()
    while data.write(stream.read(1 << 22)):
        check_bytes(data.tell(), MAX_BYTES, path)
    return data.getvalue()


def _unzipped(data: bytes, path: str | Path, wanted: list[str], notes: list[str]) -> bytes:
    """The largest file of an archive among those that name the wanted columns. A workbook, a zip too, stays whole."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        check_bytes(sum(member.file_size for member in archive.filelist), MAX_WORKBOOK_BYTES, "Unpacked, the workbook")
        return data
    tops = {member: archive.open(member).read(io.DEFAULT_BUFFER_SIZE) for member in archive.filelist}
    chosen = max(tops, key=lambda member: (sum(name.encode() in tops[member] for name in wanted), member.file_size))
    headers = [ZIP if top.startswith((ZIP, XLS)) else top.partition(b"\n")[0] for top in (tops[chosen], *tops.values())]
    if headers[1:].count(headers[0]) > 1:
        raise UserError(f"{path} holds several tables. Unpack it, and join them or pass one.")
    notes.append(f"File in the archive: {chosen.filename}")
    data = _limited(archive.open(chosen), path)
    return _unzipped(data, path, wanted, notes) if chosen.filename.lower().endswith(".xlsx") else data


def decode(data: bytes, path: str | Path, encoding: str | None, flag: str) -> tuple[str, str]:
    """The text and its encoding. `flag` is how the user names one."""
    if encoding:
        try:
            text = data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise UserError(f"Cannot read {path} as {encoding}: {error}. Pass another {flag}.") from None
    else:
        usual = ["utf_8", "utf_16", "gb18030", "cp1252"]  # left free, the detector reads GBK as Cyrillic
        matches = charset_normalizer.from_bytes(data, cp_isolation=usual, threshold=math.inf)  # the best first
        # Valid UTF-8 is no accident, yet the detector may rank it low or, under any threshold, drop it as too messy.
        match = max(matches, key=lambda found: "utf_8" in found.could_be_from_charset, default=None)
        if match is None:
            raise UserError(f"{path} does not look like text. If it is, name its encoding with {flag}.")
        text, encoding = str(match), match.encoding
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise UserError(
            f"{path} holds a NUL character on line {line}, so it is damaged, or no text, or in an encoding that must "
            f"be named with {flag}."
        )
    return text.removeprefix("\ufeff"), encoding


def check_not_garbled(names: list[str], data: bytes, text: str, flag: str) -> None:
    """Names the cause where a column would otherwise only seem to be absent."""
    for name, encoding in product(names, LOOKALIKES):
        with suppress(UnicodeEncodeError):
            if not name.isascii() and name not in text and name.encode(encoding) in data:
                raise UserError(
                    f"{name!r} came out garbled, as the file seems to be {encoding}. Pass {flag} {encoding}."
                )


def split_text(text: str) -> tuple[Grid, str]:
    """The grid of a CSV or the like, and its separator."""
    if re.match(r'(?i)\s*(\{["\n]|\[[{\n]|<[!?h])', text):
        raise UserError("The file holds JSON, HTML or XML, not a table. Save it as CSV, xlsx or Parquet.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if declared := re.match(r'"?sep=([\t -~])"?\n', text):
        text = text[declared.end() - 1 :]
    lines = (line for line in io.StringIO(text[:SAMPLE_CHARACTERS]) if line.strip() and not line.startswith("#"))
    sample = [line.strip(" \n") for line in islice(lines, SAMPLE_LINES)]
    separator = declared[1] if declared else _find_separator(sample)
    if separator == " ":  # columns aligned with runs of spaces
        text = pc.replace_substring_regex(text, r"(?m)^ +| +$", "").as_py()
        text = pc.replace_substring_regex(text, " +", " ").as_py()
    elif '"' in text and f'{separator} "' in text[:SAMPLE_CHARACTERS]:
        text = text.replace(f'{separator} "', f'{separator}"')  # Arrow sees a quote only straight after the separator
    try:
        return _split(text or "\n", separator, _widths(sample, separator) or [1]), separator
    except (csv.Error, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot split the file into cells ({error}). Is a quote left open?") from None


def _widths(lines: list[str], separator: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _find_separator(lines: list[str]) -> str:
    """The mark that cuts the most lines into one number of cells. Commas lose ties, since numbers hold them too."""
    sample = "\n".join([*lines, ""])
    if _LONE_COLUMN.fullmatch(sample):
        return ";"
    shares: dict[str, float] = {}
    for mark in "\t;|, ":
        if mark not in sample or (mark == " " and (shares or _SPACED_UNIT.search(sample))):
            continue
        try:
            widths = _widths(lines, mark)
        except csv.Error:
            continue
        count = max(Counter(widths).values())
        cut = sum(other > 1 for other in widths) / len(widths)
        if cut > 0.5 and (mark != " " or count == len(widths)):
            shares[mark] = round(cut + count / len(widths), 1)
    best = max(shares, key=shares.__getitem__, default=",")
    # Titles and footers may favour the comma, but a table with tabs or semicolons in nearly every line means them.
    return next((mark for mark in "\t;" if shares.get(mark, 0) >= NEARLY_EVERY_LINE), best)


def _split(text: str, separator: str, widths: list[int]) -> Grid:
    """Arrow reads the rows of the usual width. The others, such as titles, are split apart and put back in place."""
    lines, width = text.count("\n") + (not text.endswith("\n")), Counter(widths).most_common(1)[0][0]
    check_shape(lines, max(widths))
    names, ragged = [str(position) for position in range(width)], {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    def read(handler: Any) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            # On several threads, Arrow does not number the rows that it hands back.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=not handler, block_size=LONGEST_ROW),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )

    try:
        table = _table(read(set_aside if min(widths) < max(widths) else None).columns)
    except pa.ArrowInvalid:
        table = _table(read(set_aside).columns)
    if ragged:
        rows, at = list(csv.reader(ragged.values(), delimiter=separator)), np.array(list(ragged))
        check_shape(lines, max(map(len, rows)))
        order = np.insert(np.arange(len(table)), at - np.arange(len(at)), len(table) + np.arange(len(at)))
        others = _table(pa.chunked_array([cells], TEXT) for cells in zip_longest(*rows))
        table = pa.concat_tables([table, others], promote_options="default").take(order)
    grid = Grid(table, np.arange(1, len(table) + 1))
    if len(table) < lines:  # some quoted cells hold line breaks
        breaks = sum(pc.count_substring(cells, "\n").fill_null(0).to_numpy() for cells in table.columns)
        grid.lines += np.cumsum(breaks) - breaks
        _check_quotes(grid.rows(np.flatnonzero(breaks)), separator)
    return grid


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
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            sheets = pd.read_excel(io.BytesIO(data), None, header=None, dtype=str, na_filter=False)
    except Exception as error:  # a damaged workbook fails in the zip, XML or cell layer, each in its own way
        raise UserError(f"The file is not a readable workbook ({error}). Save it as plain xlsx or CSV.") from None
    tops = {name: {*map(fold, sheet[:SAMPLE_LINES].fillna("").to_numpy().ravel())} for name, sheet in sheets.items()}
    name = max(sheets, key=lambda name: ({*map(fold, wanted)} <= tops[name], sheets[name].size))
    table = _table(as_cells(cells) for _, cells in sheets[name].items())
    return Grid(table, np.arange(1, len(table) + 1)), name


def read_parquet(data: bytes, path: str | Path) -> pd.DataFrame:
    from pyarrow import parquet  # only these files pay for the import

    try:
        metadata = parquet.read_metadata(io.BytesIO(data))
        check_shape(metadata.num_rows, metadata.num_columns)
        return pd.read_parquet(io.BytesIO(data))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file ({error}).") from None


def write_csv(frame: pd.DataFrame, path: str | Path | TextIO) -> None:
    """Write a frame without its index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = frame.rename(columns=_protect)
    for name in frame.select_dtypes(["object", "string", "category"]):
        frame[name] = frame[name].astype("category").map(_protect)  # once for each different cell
    frame.to_csv(path, index=False, encoding="utf-8-sig")  # without the mark, Excel garbles Chinese


def _protect(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def unprotect(text: str) -> str:
    """Undo what `write_csv` does to text."""
    return text[1:] if text.startswith("'") and text.startswith(FORMULA_STARTS, 1) else text
