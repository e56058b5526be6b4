"""A table's columns as the numbers that a classifier reads."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.errors import UserError, unknown
from lstmlab.tables import Reading, find_columns, read_rows

_MOST_CATEGORIES = 200
_MOST_CLASSES = 1000
_LARGEST = 1e38  # in single precision


def read_features(
    source: Any, columns: Sequence[str] | None, labels: Sequence[str], facts: dict[str, Any]
) -> pd.DataFrame:
    """A table's rows, read as the training table was if the facts already tell how."""
    words, time = list(facts.get("categories", ())), facts["keys"].get("time")
    try:
        return read_rows(source, columns, labels=labels, words=words, time=time, reading=Reading(**facts["reading"]))
    except UserError as error:
        if columns is None and "is not a number" in str(error):
            raise UserError(f"{error} To leave the column out, name the others: --data.features '[a, b]'.") from None
        raise


def choose_features(frame: pd.DataFrame, asked: Sequence[str] | None, taken: Sequence[str]) -> tuple[list[str], str]:
    """The columns to read, and a sentence on them.

    Unasked, identifiers are left out: in a file that is sorted by class, a row number gives the answer away.
    """
    if asked is not None:
        names = find_columns(asked, frame.columns)
        if both := set(names) & set(taken):
            raise UserError(f"{sorted(both)} cannot be a feature and the label or id too. Take it out of `features`.")
        left_out = []
    else:
        left_out = [name for name in frame if name not in taken and _is_identifier(frame[name])]
        names = [name for name in frame if name not in (*taken, *left_out)]
    if not names:
        raise UserError("The table has no feature columns. Name some with --data.features '[a, b]'.")
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return names, f"{len(names)} features: {listed}." + (
        f" Left out as identifiers: {', '.join(left_out)}." if left_out else ""
    )


def _is_identifier(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        counts = column.is_monotonic_increasing or column.is_monotonic_decreasing
        dense = column.max() - column.min() < len(column)  # row numbers, since shuffled
        named = re.search(r"(?i:(^|[ _.])id$|编号|序号)|[a-z]I[Dd]$", str(column.name))
        return bool((column % 1 == 0).all() and column.is_unique and (counts or dense or named))
    return column.nunique() > min(max(len(column) / 2, 2), _MOST_CATEGORIES)


def label_codes(labels: pd.Series, classes: list[str] | None = None) -> tuple[Tensor, list[str]]:
    """Each label's place among the classes, which by default are the labels' own values."""
    classes = classes or [str(name) for name in labels.cat.categories]
    if len(classes) > min(_MOST_CLASSES, max(len(labels) / 2, 2)) and len(classes) == labels.nunique():
        raise UserError(
            f"{labels.name!r} has {len(classes):,} different values in {len(labels):,} samples, so it is no class "
            "label. Name the right column with --data.label."
        )
    codes = pd.Index(classes).get_indexer(labels.astype(str))
    if (codes < 0).any():
        raise unknown("class in the test file", labels[codes < 0].iloc[0], classes)
    return torch.tensor(codes), classes


def describe(training: pd.DataFrame) -> dict[str, Any]:
    """The facts that `encode` and the network's scaling need, from the training rows alone."""
    text = [name for name in training if not pd.api.types.is_numeric_dtype(training[name])]
    categories = {name: sorted(training[name].dropna().astype(str).unique()) for name in text}
    for name, values in categories.items():
        if len(values) > _MOST_CATEGORIES:
            raise UserError(f"{name!r} has {len(values):,} categories; the limit is {_MOST_CATEGORIES}. Leave it out.")
    facts: dict[str, Any] = {"features": list(training), "categories": categories}
    numbers = pd.DataFrame(encode(training, facts).numpy()).astype(float)
    # Sparse columns, such as an image's edge pixels, have a tiny deviation that would blow their rare values up.
    scale = np.maximum(numbers.std(ddof=0), (numbers.max() - numbers.min()) / 10)
    return facts | {
        "input_size": numbers.shape[1],
        "input_mean": numbers.mean().fillna(0).tolist(),
        "input_scale": scale.where(scale > 0, 1).tolist(),
    }


def encode(frame: pd.DataFrame, facts: dict[str, Any]) -> Tensor:
    """[rows, input_size], in the table's units. Text is one-hot, all zero if unseen; a missing number stays NaN."""
    blocks = []
    for name, spelt in zip(facts["features"], find_columns(facts["features"], frame.columns), strict=True):
        column = frame[spelt]
        if name in facts["categories"]:
            known = facts["categories"][name]
            text = column.map("{:.15g}".format) if pd.api.types.is_numeric_dtype(column) else column.astype(str)
            blocks.append(pd.Index(known).get_indexer(text)[:, None] == np.arange(len(known)))
        elif pd.api.types.is_numeric_dtype(column) or column.isna().all():
            if (column.astype(float).abs() > _LARGEST).any():
                raise UserError(f"{spelt!r} holds numbers beyond {_LARGEST:g}. Rescale it, or take its logarithm.")
            blocks.append(column.to_numpy(np.float32)[:, None])
        else:
            raise UserError(f"{spelt!r} held numbers in training, and here it holds text: {column.dropna().iloc[0]!r}.")
    return torch.from_numpy(np.concatenate(blocks, axis=1, dtype=np.float32))
