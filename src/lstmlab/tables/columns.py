"""Gives each column its type: floats with NaN for missing values, or categories."""

import unicodedata
from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from lstmlab.errors import UserError
from lstmlab.tables.names import fold
from lstmlab.tables.numbers import LOOKS_LIKE_NUMBER, MISSING_WORDS, matches, parse_numbers, plain_numbers
from lstmlab.tables.source import Source, spread
from lstmlab.tables.writing import unprotect

Column: TypeAlias = np.ndarray | ExtensionArray
MOST_CODES = 10  # a column with so few different values, among them words, holds codes such as 2, 4 and 5more


def typed_column(source: Source, name: str, missing: Collection[str], *, asked: bool, numeric: bool = False) -> Column:
    """A column that was not `asked` for never raises: if it has bad cells it comes back as it is."""
    try:
        return _typed(source, name, missing, numeric)
    except UserError:
        if asked:
            raise
        return source.cells[name].array


def _typed(source: Source, name: str, missing: Collection[str], numeric: bool) -> Column:
    cells = source.cells[name]
    if cells.dtype.kind in "fiub":
        numbers = cells.to_numpy(float, na_value=np.nan)
    elif not numeric and (cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.CategoricalDtype)):
        return cells.array
    else:
        text = source.text(name)
        numbers = plain_numbers(text) if source.uses_points else None
        if numbers is None:
            numbers = _from_text(source, name, text, missing, numeric)
        if isinstance(numbers, pd.Categorical):
            return numbers
    if stand_ins := as_numbers(missing):
        numbers = np.where(np.isin(numbers, stand_ins), np.nan, numbers)
    if (infinite := np.isinf(numbers)).any():
        raise source.bad_cell(name, infinite, "is not finite", f"Correct it, or pass --missing={numbers[infinite][0]}.")
    return numbers


def _from_text(source: Source, name: str, text: pd.Series, missing: Collection[str], numeric: bool) -> Column:
    absent = _absent(text, missing)
    sample = spread(text[~absent])
    if len(sample) and sample.str.lower().isin(["true", "false"]).all():
        text = text.str.lower().replace({"true": "1", "false": "0"})
    elif not numeric and len(sample) and _holds_words(sample, text[~absent]):
        return word_column(source, name, missing)
    numbers = parse_numbers(text.mask(absent), source.decimal_mark(name, sample))
    if (bad := np.isnan(numbers) & ~absent).any():
        if np.isnan(numbers).all() and not matches(sample, LOOKS_LIKE_NUMBER).any():
            raise source.bad_cell(name, bad, "is not a number", "Name a column of numbers.")
        fix = "Correct it or, if it means that there is no value, pass it to --missing."
        raise source.bad_cell(name, bad, "is not a number like the rest", fix)
    return numbers


def _absent(text: pd.Series, missing: Collection[str]) -> np.ndarray:
    return text.str.lower().isin([*MISSING_WORDS, *(word.lower() for word in missing)]).to_numpy()


def _holds_words(sample: pd.Series, cells: pd.Series) -> bool:
    """Whether a column is text, as opposed to numbers with bad cells among them."""
    dates = matches(sample, r"\d+\.\d\d?\.\d+\.?(?: .*)?")  # 31.01.2024 is all digits and marks
    if (matches(sample, LOOKS_LIKE_NUMBER) & ~dates).mean() <= 0.5:
        return True
    if sample.nunique() > MOST_CODES:
        return False
    values = pd.Series(cells.unique())
    return len(values) <= min(MOST_CODES, len(cells) / 2) and not matches(values, LOOKS_LIKE_NUMBER).all()


def word_column(source: Source, name: str, missing: Collection[str]) -> pd.Categorical:
    """A column as categories, whatever its cells look like. Among words, "None" is one more word."""
    text = source.text(name)
    if source.cells[name].dtype.kind == "f":
        text = text.str.removesuffix(".0")
    return _categories(text.mask(_absent(text, missing) & (text.str.lower() != "none")), [])


def label_column(source: Source, name: str) -> pd.Categorical:
    """Ids or class labels. Every row needs one; NA is a label like any other, and 007 is not 7."""
    cells = source.cells[name]
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "iu":
        labels = pd.Categorical(cells).remove_unused_categories()
    else:
        text = source.text(name).replace("", None)
        if text.iloc[:100].str.fullmatch(r"-?\d+\.0+").any():  # whole numbers that went through floats
            text = text.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        labels = _categories(text, source.notes)
        if labels.categories.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            labels = labels.rename_categories(labels.categories.astype("int64"))
            labels = labels.reorder_categories(labels.categories.sort_values())
    if (blank := labels.isna()).any():
        raise source.bad_cell(name, blank, "names nothing", "Fill it in, or remove the row.")
    return labels


def _categories(text: pd.Series, notes: list[str]) -> pd.Categorical:
    """A rare spelling (NORTH, once) joins the common one (North). Two common spellings are two categories."""
    codes, spellings = pd.factorize(text)
    names = [unicodedata.normalize("NFC", unprotect(spelling)) for spelling in spellings.tolist()]
    counts = np.bincount(codes[codes >= 0])
    common = {fold(names[at]).rstrip("."): at for at in np.flatnonzero(counts >= 10)}
    for at in np.flatnonzero(counts <= 2) if common else ():
        if (usual := common.get(fold(names[at]).rstrip("."))) is not None:
            notes.append(f"In {text.name!r}, {names[at]!r} is read as {names[usual]!r}")
            names[at] = names[usual]
    return pd.Categorical(pd.array(names, dtype="str")).take(codes, allow_fill=True)


def as_numbers(words: Collection[str]) -> list[float]:
    """Those of the words that are numbers."""
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            continue
    return numbers
