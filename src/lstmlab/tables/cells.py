"""Columns of text, held by Arrow: cheap ways to cut, strip and compare them."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.tables import threads

TEXT = pa.large_string()  # as pandas holds it, so that nothing is copied between the two
Cells: TypeAlias = pa.ChunkedArray
_MOST_RUNS = 200
_CAST_ROWS = 50_000  # at a time


def from_pandas(column: pd.Series) -> Cells:
    """Any column as text. One that is text already is not copied."""
    try:
        return column.astype("str").array.__arrow_array__()
    except UnicodeDecodeError:  # binary cells
        return from_pandas(column.map(repr, na_action="ignore"))


def pick(cells: Cells | pa.Table, rows: np.ndarray) -> Cells | pa.Table:
    """The given rows. `take` copies whole columns, so rows that come in a few runs are cut out as slices."""
    breaks = np.flatnonzero(rows[1:] != rows[:-1] + 1) + 1
    if len(breaks) > _MOST_RUNS or not len(rows):
        return cells.take(rows)
    slices = [cells.slice(run[0], len(run)) for run in np.split(rows, breaks)]
    if isinstance(cells, pa.Table):
        return pa.concat_tables(slices)
    return pa.chunked_array([chunk for part in slices for chunk in part.chunks])


def spread(length: int, count: int = 1000) -> np.ndarray:
    """The positions of a sample from end to end, in ten runs."""
    if length <= count:
        return np.arange(length)
    run = count // 10
    return (np.arange(10)[:, None] * (length - run) // 9 + np.arange(run)).ravel()


def to_bytes(chunk: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The cells' UTF-8, end to end, and the offsets at which it is cut into cells."""
    _, offsets, data = chunk.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0] if offsets[0] else offsets


def from_bytes(data: np.ndarray | bytes, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def stripped(cells: Cells) -> Cells:
    # As signed bytes, every kind of space is 32 or less. Most columns hold no such byte, and are not copied.
    if all(to_bytes(chunk)[0].view(np.int8).min(initial=33) > 32 for chunk in cells.chunks if len(chunk)):
        return cells
    return pc.utf8_trim_whitespace(cells)


def filled(cells: Cells) -> np.ndarray:
    """Which cells are not blank."""
    offsets = (to_bytes(chunk)[1] for chunk in cells.chunks if len(chunk))
    return np.concatenate([at[1:] > at[:-1] for at in offsets])


def blanked(cells: Cells, words: Collection[str]) -> Cells:
    """With a blank for each of these words, in any case."""
    found = pc.is_in(pc.utf8_lower(cells), pa.array([word.lower() for word in words], TEXT))
    return pc.if_else(found, "", cells)


def cast(cells: Cells, dtype: str) -> np.ndarray | None:
    """Numbers or times that are written as programs write them. None if a cell is not."""
    values, kind = np.empty(len(cells), dtype), pa.from_numpy_dtype(np.dtype(dtype))

    def fill(start: int) -> None:
        values[start : start + _CAST_ROWS] = cells.slice(start, _CAST_ROWS).cast(kind).to_numpy()

    try:
        cells[:100].cast(kind)  # Arrow is slow to fail on a long column
        threads.each(fill, range(0, len(cells), _CAST_ROWS), len(cells))
    except pa.ArrowInvalid:
        return None
    return values


def factorize(cells: Cells | pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the different ones, and those, in the order in which they first come."""
    encoded = pc.dictionary_encode(cells)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.indices.to_numpy(), encoded.dictionary
