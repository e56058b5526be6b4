"""Finds the table in a grid of cells: its header among titles, and its rows among blanks, comments and footers."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.errors import UserError
from lstmlab.tables.cells import filled, shapes
from lstmlab.tables.dates import DATE, DIGIT_DATE, YEAR
from lstmlab.tables.files import Grid, unprotect
from lstmlab.tables.numbers import MISSING_WORDS, NUMBER
from lstmlab.tables.reading import distinct, fold

TOP_ROWS = 200  # the header is among these
HEADER_ROWS, FOOTER_ROWS = 5, 30  # at most
DATA_RUN = 10  # so many rows of data in a run are the table, and no small table among the titles
LEAST_TIME_COLUMNS = 3  # with fewer, years in a row may well be data
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|average|mean|合计|总计|平均)\W*")
_EMPTY = "The file holds no table: every cell is empty."


def find_table(grid: Grid, wanted: list[str], notes: list[str]) -> Grid:
    """The rows of data under their column names. `wanted` are names that the header is expected to hold."""
    if not len(grid.lines):
        raise UserError(_EMPTY)
    present = np.array([filled(cells) for cells in grid.table.columns])  # [columns, rows]
    alone = ~present[1:].any(axis=0)  # nothing stands after the first cell
    comment = alone & present[0]
    comment[comment] = pc.match_substring_regex(grid.table[0].filter(comment), r"^#($|[^ND])")  # not #N/A or #DIV/0!
    rows = np.flatnonzero((present[0] | ~alone) & ~comment)
    if not len(rows):
        raise UserError(_EMPTY)
    middle = _Rows(grid.rows(rows[len(rows) // 2 :][:TOP_ROWS]))
    holds_values = middle.values.sum(axis=0) > 0.5 * middle.words.sum(axis=0)  # per column

    top = _Rows(grid.rows(rows[:TOP_ROWS]))
    header, start = _header(top, holds_values, (middle.text != "").any(axis=0), wanted)
    stop = len(rows)
    if start < stop:
        stop -= _footer_rows(grid, _Rows(grid.rows(rows[start:][-FOOTER_ROWS:])), holds_values)
    if start >= stop:
        raise UserError("The file has a header but no rows of data.")
    if header is None:
        notes.append("No header: the columns are called column1, column2, ...")
    if skipped := start - (header is not None) + len(rows) - stop:
        notes.append(f"Lines skipped as titles, extra headers or footers: {skipped}")

    heading, rows = rows[header or 0], rows[start:stop]
    span = slice(rows[0], rows[-1] + 1)
    present = present[:, span] & ~comment[span]
    used = present.any(axis=1)
    if used.sum() == 1 and rows[-1] - rows[0] < 1.5 * len(rows):
        rows = np.flatnonzero(~comment[span]) + rows[0]  # in a lone column, a blank line is a value
    body, names = grid.rows(rows), [""] * len(used)
    if header is not None:
        _check_widths(present, grid.lines[span], sum(cells[heading].is_valid for cells in grid.table.columns))
        body = _without_repeats(body, top.text[header])
        names = _names(top.text[header:start])
        if names[0] == "#" and names[-1] and not used[-1]:  # a header written as a comment
            names = [*names[1:], ""]
    keep = [position for position, name in enumerate(names) if name or used[position]]
    columns = [cells.fill_null("") if cells.null_count else cells for cells in body.table.select(keep).columns]
    return Grid(pa.table(columns, distinct(unprotect(names[position]) for position in keep)), body.lines)


class _Rows:
    """A few rows of the grid, each cell a value (a number or a date), a word, or neither (blank or missing)."""

    def __init__(self, grid: Grid) -> None:
        self.lines = grid.lines
        flat = pa.chunked_array([chunk for cells in grid.table.columns for chunk in cells.chunks]).fill_null("")
        codes, written = shapes(flat)
        values = np.array([bool(NUMBER.fullmatch(shape) or DATE.fullmatch(shape)) for shape in written])
        words = ~values & [shape.lower() not in MISSING_WORDS for shape in written]
        self.text, self.values, self.words = (
            part.reshape(-1, len(grid.lines)).T for part in (flat.to_numpy(), values[codes], words[codes])
        )

    def header_of_times(self) -> int | None:
        """The row of years or dates that heads the columns of a wide table, if there is one."""
        row = int(np.argmax(self.values.sum(axis=1) >= LEAST_TIME_COLUMNS))
        columns = self.values[row]
        if columns.sum() < LEAST_TIME_COLUMNS or row + 1 == len(self.text) or self.words[:row, columns].all(1).any():
            return None
        labels, below = self.text[row, columns].tolist(), self.text[row + 1, columns]
        if all(map(YEAR.fullmatch, labels)) or all(map(DIGIT_DATE.fullmatch, labels)):
            return row if sorted(set(labels)) in (labels, labels[::-1]) else None
        return row if all(map(DATE.fullmatch, labels)) and not any(map(DATE.fullmatch, below)) else None

    def naming(self, names: list[str]) -> np.ndarray:
        """Which rows hold all the names."""
        cells = np.array(fold("\0".join(self.text.flat)).split("\0"), object).reshape(self.text.shape)
        return np.all([((cells == name) | (cells == f"'{name}")).any(axis=1) for name in map(fold, names)], axis=0)


def _header(top: _Rows, holds_values: np.ndarray, used: np.ndarray, wanted: list[str]) -> tuple[int | None, int]:
    """The positions in `top` of the header, if there is one, and of the first row of data."""
    words, values = top.words[:, holds_values].sum(axis=1), top.values[:, holds_values].sum(axis=1)
    heading = (words > 0) & (values == 0)  # words stand where the data has values
    width = (top.text[:, used] != "").sum(axis=1)
    wide = (width >= min(2, used.sum())) | (top.text[:, used][:, -1] != "")  # pandas leaves the index unnamed
    if (times := top.header_of_times()) is not None:
        header = times
    elif wanted and (named := top.naming(wanted)).any():
        header = int(np.argmax(np.where(named, width, -1)))
    else:
        # Titles may be small tables themselves, so the header is the one that a long run of data follows.
        data = np.append(~heading & wide, [True] * DATA_RUN)
        start = next((row for row in range(len(heading)) if data[row : row + DATA_RUN].all()), 0)
        above = np.flatnonzero(heading[:start] & wide[:start])
        if len(above):
            block = above[top.lines[above] - top.lines[above[-1]] == np.arange(1 - len(above), 1)]
            first = top.text[block, 0].astype(str)
            header = block[np.argmax(width[block] + (first == "") - np.char.startswith(first, "#") / 2)]
            header = int((top.text == top.text[header]).all(axis=1).argmax())  # it may be repeated further down
        else:
            header = int(np.argmax(wide))
            cells = [cell for cell in top.text[header] if cell]
            numbered = len(cells) > 1 and cells == [str(position) for position in range(len(cells))]
            if holds_values.any() and not words[header] and not numbered:
                return None, header
    start = header + 1
    while start < min(len(heading), header + HEADER_ROWS) and _extends_header(top, start, holds_values):
        start += 1
    return header, start


def _extends_header(top: _Rows, row: int, holds_values: np.ndarray) -> bool:
    """Whether a row holds units or the like. With a single column of values, a word in it is a bad cell."""
    if top.values[row, holds_values].any() or not holds_values.any():
        return False
    dashes = not (top.words[row] | top.values[row]).any()
    return holds_values.sum() > 1 and (top.words[row, holds_values].any() or top.text[row, 0] == "" or dashes)


def _names(headers: np.ndarray) -> list[str]:
    names = list(headers[0])
    if len(headers) > 1:
        if headers[-1, 0] and not any(headers[-1, 1:]):  # pandas writes the index's name on a row of its own
            names[0] = headers[-1, 0]
        counts = Counter(names)
        names = [
            f"{name} {below}".strip() if counts[name] > 1 or not name else name
            for name, below in zip(names, headers[1], strict=True)
        ]
    return names


def _footer_rows(grid: Grid, bottom: _Rows, holds_values: np.ndarray) -> int:
    """How many of the last rows are totals or remarks."""
    count = 0
    for text, values, words in zip(bottom.text[::-1], bottom.values[::-1], bottom.words[::-1], strict=True):
        first = int(np.argmax(text != ""))
        total = TOTAL.fullmatch(text[first]) and len(_holding(grid, first, text[first])) == 1  # no recurring label
        sentence = " " in text[first] and words.sum() == 1
        remark = words[first] and not values.any() and len(text) > 1 and (holds_values[first] or sentence)
        if not (holds_values.any() and (total or remark or text[first].endswith(":"))):
            break
        count += 1
    return count


def _check_widths(present: np.ndarray, lines: np.ndarray, width: int) -> None:
    if (long := present[width:].any(axis=0)).any():
        raise UserError(
            f"Line {lines[long.argmax()]} has more cells than the header's {width}. "
            "Put quotes around cells that hold the separator, or name every column."
        )


def _without_repeats(body: Grid, header: np.ndarray) -> Grid:
    """Files that were joined end to end repeat their header."""
    first = int(np.argmax(header != ""))
    if not len(suspects := _holding(body, first, header[first])):
        return body
    repeats = suspects[(_Rows(body.rows(suspects)).text == header).all(axis=1)]
    return body.rows(np.delete(np.arange(len(body.lines)), repeats))


def _holding(grid: Grid, column: int, text: str) -> np.ndarray:
    """The rows that have this text in this column."""
    return pc.indices_nonzero(pc.equal(grid.table[column], text)).to_numpy().astype(int)
