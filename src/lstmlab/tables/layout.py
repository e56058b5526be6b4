"""Finds the table in a grid of cells: its header among titles, and its rows among blanks, comments and footers."""

import re

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables.dates import LOOKS_LIKE_DATE
from lstmlab.tables.names import distinct, fold
from lstmlab.tables.numbers import LOOKS_LIKE_NUMBER, MISSING_WORDS, matches
from lstmlab.tables.writing import unprotect

TOP_ROWS = 200  # the header is among these
FOOTER_ROWS = 30
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|average|mean|合计|总计|平均)\W*")


def find_table(grid: pd.DataFrame, wanted: list[str], notes: list[str]) -> pd.DataFrame:
    """The rows of data under their column names. `wanted` are names that the header is expected to hold."""
    filled = np.array([(cells.array != "") & ~cells.array.isna() for _, cells in grid.items()]).T
    comment = grid[0].str.match(r"#($|[^ND])").to_numpy() & ~filled[:, 1:].any(axis=1)
    rows = np.flatnonzero(filled.any(axis=1) & ~comment)
    if not len(rows):
        raise UserError("The file holds no table: every cell is empty.")
    middle = _Cells(_take(grid, rows[len(rows) // 2 :][:TOP_ROWS]))
    holds_values = middle.values.sum(axis=0) > 0.5 * middle.words.sum(axis=0)  # per column

    top = _Cells(_take(grid, rows[:TOP_ROWS]))
    header, start = _header(top, holds_values, (middle.text != "").any(axis=0), wanted)
    stop = len(rows)
    if start < stop:
        stop -= _footer_rows(grid, _Cells(_take(grid, rows[start:][-FOOTER_ROWS:])), holds_values)
    if start >= stop:
        raise UserError("The file has a header but no rows of data.")
    if header is None:
        notes.append("No header: the columns are called column1, column2, ...")
    if skipped := start - (header is not None) + len(rows) - stop:
        notes.append(f"Lines skipped as titles, extra headers or footers: {skipped}")

    rows = rows[start:stop]
    if filled[rows].any(axis=0).sum() == 1 and rows[-1] - rows[0] < 1.5 * len(rows):
        rows = np.flatnonzero(~comment[rows[0] : rows[-1] + 1]) + rows[0]  # in a lone column, a blank line is a value
    body = _take(grid, rows)
    names = [""] * grid.shape[1]
    if header is not None:
        _check_widths(body, filled[rows], grid.loc[top.lines[header]].count())
        body = _without_repeats(body, top.text[header])
        names = _names(top.text[header:start])
        if names[0] == "#" and names[-1] and not filled[rows, -1].any():  # a header written as a comment
            names = [*names[1:], ""]
    keep = filled[rows].any(axis=0) | (np.array(names) != "")
    return body.loc[:, keep].set_axis(distinct(unprotect(name) for name in np.array(names, object)[keep]), axis=1)


def _take(grid: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Picking rows copies whole columns of text, so cut a slice first; often the slice is all that is needed."""
    span = grid.iloc[rows[0] : rows[-1] + 1]
    return span if len(span) == len(rows) else span.iloc[rows - rows[0]]


class _Cells:
    """A few rows of the grid, each cell a value (a number or a date), a word, or neither (blank or missing)."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.lines = rows.index
        self.text = rows.to_numpy(object, na_value="")
        flat = pd.Series(self.text.ravel(), dtype="str")
        values = matches(flat, LOOKS_LIKE_NUMBER) | matches(flat, LOOKS_LIKE_DATE)
        self.values = values.reshape(rows.shape)
        self.words = ~self.values & ~flat.str.lower().isin(MISSING_WORDS).to_numpy().reshape(rows.shape)


def _header(top: _Cells, holds_values: np.ndarray, used: np.ndarray, wanted: list[str]) -> tuple[int | None, int]:
    """The positions in `top` of the header, if there is one, and of the first row of data."""
    words, values = top.words[:, holds_values].sum(axis=1), top.values[:, holds_values].sum(axis=1)
    heading = (words > 0) & (values == 0)  # words stand where the data has values
    width = (top.text[:, used] != "").sum(axis=1)
    wide = (width >= min(2, used.sum())) | (top.text[:, used][:, -1] != "")  # pandas leaves the index unnamed
    names = {fold(name) for name in wanted}
    named = [names <= {fold(unprotect(cell)) for cell in row} for row in top.text] if names else []
    if any(named):
        header = int(np.argmax(np.where(named, width, -1)))
    else:
        # Titles may be small tables themselves, so the header is the one that a long run of data follows.
        data = np.append(~heading & wide, [True] * 10)
        start = next((row for row in range(len(heading)) if data[row : row + 10].all()), 0)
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
    while start < min(len(heading), header + 5) and _extends_header(top, start, holds_values):
        start += 1
    return header, start


def _extends_header(top: _Cells, row: int, holds_values: np.ndarray) -> bool:
    """Whether a row holds units or the like. With a single column of values, a word in it is a bad cell."""
    if top.values[row, holds_values].any() or not holds_values.any():
        return False
    return holds_values.sum() > 1 and (top.words[row, holds_values].any() or top.text[row, 0] == "")


def _names(headers: np.ndarray) -> list[str]:
    names = list(headers[0])
    if len(headers) > 1:
        if headers[-1, 0] and not any(headers[-1, 1:]):  # pandas writes the index's name on a row of its own
            names[0] = headers[-1, 0]
        repeated = pd.Index(names).duplicated(keep=False)
        names = [
            f"{name} {below}".strip() if again or not name else name
            for name, below, again in zip(names, headers[1], repeated, strict=True)
        ]
    return names


def _footer_rows(grid: pd.DataFrame, bottom: _Cells, holds_values: np.ndarray) -> int:
    """How many of the last rows are totals or remarks."""
    count = 0
    for text, values, words in zip(bottom.text[::-1], bottom.values[::-1], bottom.words[::-1], strict=True):
        first = np.argmax(text != "")
        total = TOTAL.fullmatch(text[first]) and (grid[first] == text[first]).sum() == 1  # and not a recurring label
        sentence = " " in text[first] and words.sum() == 1
        remark = words[first] and not values.any() and len(text) > 1 and (holds_values[first] or sentence)
        if not (holds_values.any() and (total or remark or text[first].endswith(":"))):
            break
        count += 1
    return count


def _check_widths(body: pd.DataFrame, filled: np.ndarray, width: int) -> None:
    if (long := filled[:, width:].any(axis=1)).any():
        raise UserError(
            f"Line {body.index[long.argmax()]} has more cells than the header's {width}. "
            "Put quotes around cells that hold the separator, or name every column."
        )


def _without_repeats(body: pd.DataFrame, header: np.ndarray) -> pd.DataFrame:
    """Files that were joined end to end repeat their header."""
    first = int(np.argmax(header != ""))
    suspects = body[body[first] == header[first]].fillna("")
    repeats = suspects.index[(suspects.to_numpy(object) == header).all(axis=1)]
    return body.drop(repeats) if len(repeats) else body
