"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path
from typing import TextIO

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(frame: pd.DataFrame, path: str | Path | TextIO) -> None:
    """Write a frame without its index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = frame.rename(columns=_protect)
    for name in frame.select_dtypes(["object", "string", "category"]):
        frame[name] = frame[name].map(_protect)
    frame.to_csv(path, index=False, encoding="utf-8-sig")  # without the mark, Excel garbles Chinese


def _protect(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def unprotect(text: str) -> str:
    """Undo what `write_csv` does to text."""
    return text[1:] if text.startswith("'") and text.startswith(FORMULA_STARTS, 1) else text
