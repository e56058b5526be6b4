"""Gives each column its type: floats with NaN for missing values, or categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from lstmlab.errors import UserError
from lstmlab.tables.cells import Cells, blanked, factorize, filled, pick, spread
from lstmlab.tables.names import fold
from lstmlab.tables.numbers import MISSING_WORDS, NUMBER, parse_numbers, plain_numbers
from lstmlab.tables.shapes import Shapes
from lstmlab.tables.source import Source
from lstmlab.tables.writing import unprotect

Column: TypeAlias = np.ndarray | ExtensionArray
MOST_CODES = 10  # a column with so few different values, among them words, holds codes such as 2, 4 and 5more
DOTTED_DATE = re.compile(r"\d+\.\d\d?\.\d+\.?(?: .*)?")  # 31.01.2024 is all digits and marks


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
        numbers = _from_text(source, name, missing, numeric)
        if isinstance(numbers, pd.Categorical):
            return numbers
    if stand_ins := as_numbers(missing):
        numbers = np.where(np.isin(numbers, stand_ins), np.nan, numbers)
    if (infinite := np.isinf(numbers)).any():
        fix = f"Correct it, or pass {source.flag('missing')}={numbers[infinite][0]}."
        raise source.bad_cell(name, infinite, "is not finite", fix)
    return numbers


def _from_text(source: Source, name: str, missing: Collection[str], numeric: bool) -> Column:
    text = blanked(source.text(name), missing) if missing else source.text(name)
    sample = _shapes_of_values(pick(text, spread(len(text))))
    if sample.total() < min(100, len(text) // 10):  # a sparse column
        sample = _shapes_of_values(text)
    numbers_in_sample = sum(count for shape, count in sample.items() if _is_number(shape))
    if sample and {shape.lower() for shape in sample} <= {"true", "false"}:
        for word, digit in {"true": "1", "false": "0"}.items():
            text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    elif sample and not numeric and numbers_in_sample <= sample.total() / 2:
        return word_column(source, name, missing)
    decimal = source.decimal_mark(name, sample)
    if (numbers := plain_numbers(text, decimal)) is not None:
        return numbers
    text = blanked(text, MISSING_WORDS)
    numbers, present = parse_numbers(text, decimal), filled(text)
    if (bad := np.isnan(numbers) & present).any():
        if not numeric and _holds_codes(text.filter(present)):
            return word_column(source, name, missing)
        if not numbers_in_sample and np.isnan(numbers).all():
            raise source.bad_cell(name, bad, "is not a number", "Name a column of numbers.")
        fix = f"Correct it or, if it means that there is no value, pass it to {source.flag('missing')}."
        raise source.bad_cell(name, bad, "is not a number like the rest", fix)
    return numbers


def _shapes_of_values(cells: Cells) -> Counter[str]:
    return Counter(
        {shape: count for shape, count in Shapes(cells).counts.items() if shape.lower() not in MISSING_WORDS}
    )


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not DOTTED_DATE.fullmatch(cell)


def _holds_codes(cells: Cells) -> bool:
    values = cells.unique()
    return len(values) <= min(MOST_CODES, len(cells) / 2) and not all(map(_is_number, values.to_pylist()))


def word_column(source: Source, name: str, missing: Collection[str]) -> pd.Categorical:
    """A column as categories, whatever its cells look like. Among words, "None" is one more word."""
    codes, distinct = factorize(source.text(name))
    absent = MISSING_WORDS - {"none"} | {word.lower() for word in missing}
    suffix = ".0" if source.cells[name].dtype.kind == "f" else ""
    words = (word.removesuffix(suffix) for word in distinct.to_pylist())
    return _categories(codes, ["" if word.lower() in absent else word for word in words])[0]


def label_column(source: Source, name: str) -> pd.Categorical:
    """Ids or class labels. Every row needs one; NA is a label like any other, and 007 is not 7."""
    cells = source.cells[name]
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "iu":
        labels = pd.Categorical(cells)
        if not np.bincount(labels.codes + 1, minlength=len(labels.categories) + 1)[1:].all():
            labels = labels.remove_unused_categories()  # which sorts every row
    else:
        codes, distinct = factorize(source.text(name))
        words = pc.replace_substring_regex(distinct, r"^(-?\d+)\.0+$", r"\1")  # whole numbers that went through floats
        labels, respelt = _categories(codes, words.to_pylist())
        source.notes += [f"In {name!r}, {rare!r} is read as {usual!r}" for rare, usual in respelt.items()]
        if labels.categories.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            labels = labels.rename_categories(labels.categories.astype("int64"))
            labels = labels.reorder_categories(labels.categories.sort_values())
    if (blank := labels.isna()).any():
        raise source.bad_cell(name, blank, "names nothing", "Fill it in, or remove the row.")
    return labels


def _categories(codes: np.ndarray, spellings: list[str]) -> tuple[pd.Categorical, dict[str, str]]:
    """The column, and each rare spelling (NORTH, once) with the common one (North) that it joins.

    Two common spellings are two categories.
    """
    names = [unicodedata.normalize("NFC", unprotect(spelling)) for spelling in spellings]
    counts = np.bincount(codes)
    common = {fold(names[at]).rstrip("."): names[at] for at in np.flatnonzero(counts >= 10) if names[at]}
    rare = [names[at] for at in np.flatnonzero(counts <= 2) if common and names[at]]
    respelt = {name: usual for name in rare if (usual := common.get(fold(name).rstrip("."), name)) != name}
    return pd.Categorical(pd.array([respelt.get(name, name) or None for name in names], "str"))[codes], respelt


def as_numbers(words: Collection[str]) -> list[float]:
    """Those of the words that are numbers."""
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            continue
    return numbers
