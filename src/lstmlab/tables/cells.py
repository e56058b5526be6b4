"""Operations on a column of text, which Arrow holds."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()  # as pandas holds it, so that nothing is copied between the two
type Cells = pa.ChunkedArray | pa.Array


def as_cells(column: pd.Series) -> Cells:
    """Any column as stripped text, "" where empty."""
    try:
        return stripped(column.astype("str").array.__arrow_array__()).fill_null("")
    except UnicodeDecodeError:  # binary cells
        return as_cells(column.map(repr, na_action="ignore"))


def stripped(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without spaces at either end. Most columns hold no space (a signed byte up to 32), and are not copied."""
    data = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in cells.chunks)
    return cells if all(part.min(initial=33) > 32 for part in data) else pc.utf8_trim_whitespace(cells)


def spread(length: int, count: int = 1000) -> np.ndarray:
    """The positions of a sample from end to end, in ten runs."""
    if length <= count:
        return np.arange(length)
    run = count // 10
    return (np.arange(10)[:, None] * (length - run) // 9 + np.arange(run)).ravel()


def filled(cells: Cells) -> np.ndarray:
    """Which cells are not blank."""
    return np.asarray(pc.binary_length(cells)) > 0


def cast(cells: Cells, dtype: str) -> np.ndarray | None:
    """Numbers or times that are written as programs write them. None if a cell is not."""
    kind = pa.from_numpy_dtype(np.dtype(dtype))
    try:
        cells[:100].cast(kind)  # Arrow is slow to fail on a long column
        return np.require(cells.cast(kind), requirements="W")
    except pa.ArrowInvalid:
        return None


def factorize(cells: Cells) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the different ones, and those, in the order in which they first come."""
    encoded = pc.dictionary_encode(cells)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.indices.to_numpy(), encoded.dictionary


def translate(cells: Cells, old: bytes, new: bytes) -> pa.Array:
    """`bytes.translate` on every cell, which Arrow lacks."""
    _, offsets, data = pa.concat_arrays(getattr(cells, "chunks", [cells])).buffers()
    return pa.LargeStringArray.from_buffers(
        len(cells), offsets, pa.py_buffer(bytes(data).translate(bytes.maketrans(old, new)))
    )


def shapes(cells: Cells) -> tuple[np.ndarray, list[str]]:
    """`factorize` with a 1 for every digit but a leading 0: `$2,345.06` has the shape `$1,111.01`.

    A million numbers or dates have few shapes, so a regular expression need only be matched against those.
    """
    codes, written = factorize(translate(cells, b"23456789", b"11111111"))
    merged, distinct = factorize(pa.array([re.sub("(?<=[01])0", "1", cell) for cell in written.to_pylist()], TEXT))
    return merged[codes], distinct.to_pylist()


def extract(cells: Cells, pattern: re.Pattern[str], *groups: str) -> list[Cells]:
    """Each group's text in each cell: blank where the group, or the whole pattern, does not match."""
    codes, distinct = shapes(cells)
    matches = [pattern.fullmatch(shape) for shape in distinct]
    parts = []
    for group in groups:
        places = [match.span(group) if match and match[group] else (0, 0) for match in matches]
        spans, which = np.unique(places, axis=0, return_inverse=True)
        parts.append(pc.choose(which[codes], *(pc.utf8_slice_codeunits(cells, *span) for span in spans)))
    return parts
