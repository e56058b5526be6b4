"""A user's table of labelled samples, a row or a sequence of rows each, and its columns as a network's inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.data.base import DataModule, Rows, Samples, Splits, class_facts, hold_out_together
from lstmlab.errors import UserError, unknown
from lstmlab.networks.sequence_classifier import SequenceClassifier
from lstmlab.nn.recurrent import RecurrentState
from lstmlab.tables import Reading, find_columns, read_rows

_PREDICTION_BATCH = 256
_MOST_CATEGORIES, _MOST_CLASSES = 200, 1000  # a column with more different words than this names its rows
_LARGEST = 1e38  # in single precision
_LEAST_SCALE = 0.1  # of its range: a sparse column has a tiny deviation, which would blow its rare values up
_RARE = 0.02  # samples that are equal more often than this are so by nature, as in a table of a few flags
_MOST_CODES = 20  # whole numbers with more different values than this are seldom the names of classes...
_EVEN_SHARE, _LEAST_A_CODE = 0.5, 5  # ...unless the rarest has this share of the commonest's samples, and this many
_NUMBER = r"\W{0,2}\d[\d.,' ]*([eE][-+]?\d+| ?\W)?"  # such as -2, 1e-3, $1,200 or 3.5%

Task = Literal["auto", "classification", "regression"]


class LabelledRows(DataModule):
    """A sample is a row.

    Args:
        test_path: A second table to test on. Without it, `test_share` of each class is held out.
        features: By default every column but the label and identifiers.
        task: By default, regression where the labels are numbers, unless they are whole and look like class codes.
    """

    def __init__(
        self,
        path: Path,
        test_path: Path | None = None,
        label: str = "label",
        features: list[str] | None = None,
        reading: Reading | None = None,
        val_share: float = 0.15,
        test_share: float = 0.2,
        batch_size: int = 32,
        task: Task = "auto",
    ) -> None:
        super().__init__(batch_size)
        self.path, self.test_path, self.label, self.features = path, test_path, label, features
        self.val_share, self.test_share, self.task = val_share, test_share, task
        self.reading = reading or Reading()
        self.facts = {"reading": asdict(self.reading), "keys": {}}  # keys: the columns that tell samples apart

    def split(self) -> Splits:
        frame, samples, names = self._read(self.path, self.features, numeric=self.task == "regression")
        if self.task == "auto" and _are_quantities(names):
            frame, samples, names = self._read(self.path, self.features, numeric=True)
        numeric = pd.api.types.is_float_dtype(names)
        self.reading.check_columns(frame.columns)
        self.facts["reading"] = frame.attrs["reading"]
        taken = find_columns([self.label, *self.facts["keys"].values()], frame.columns)
        features, sentence = _choose_features(frame, self.features, taken)
        self.account = f"{frame.attrs['account']}\n{len(names):,} samples; {sentence}".strip()
        labels, classes = (_label_values(names), []) if numeric else _label_codes(names)
        strata = torch.zeros(len(labels), dtype=torch.long) if numeric else labels
        shares = [self.val_share] if self.test_path else [self.val_share, self.test_share]
        train, val, *rest = hold_out_together(strata, _contents(frame[features], samples), *shares)
        self.facts |= _number_facts(labels[train], self.label) if numeric else class_facts(classes)
        if numeric:
            self.account += f"\nRegression on {names.name!r}. If its numbers name classes: --data.task classification."
        elif self.task == "auto" and len(classes) > 2 and pd.api.types.is_integer_dtype(names.cat.categories):
            self.account += f"\n{len(classes)} classes in {names.name!r}. If it is a quantity: --data.task regression."
        self.facts |= _feature_facts(frame.loc[np.isin(samples, train.numpy()), features])
        values = encode(frame, self.facts)
        parts = [self.samples(values, samples, part, labels) for part in (train, val, *rest)]
        if self.test_path:
            frame, samples, names = self._read(self.test_path, features, numeric)
            labels = _label_values(names) if numeric else _label_codes(names, classes)[0]
            parts.append(self.samples(encode(frame, self.facts), samples, torch.arange(len(names)), labels))
        return Splits(*parts)

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> tuple[pd.DataFrame, Iterator[Any]]:
        frame, samples, names = cls.arrange(source, facts["features"], [], facts)
        everything = torch.arange(len(names))
        unlabelled = cls.samples(encode(frame, facts), samples, everything, everything)
        return names, (unlabelled[batch][:-1] for batch in everything.split(_PREDICTION_BATCH))

    @classmethod
    def arrange(
        cls, source: Any, columns: list[str] | None, labels: list[str], facts: dict[str, Any]
    ) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
        """The rows in order, the number of each row's sample, and what names each sample."""
        frame = _read_features(source, columns, labels, facts)
        return frame, np.arange(len(frame)), pd.DataFrame({"row": range(1, len(frame) + 1)})

    @staticmethod
    def samples(values: Tensor, samples: np.ndarray, chosen: Tensor, labels: Tensor) -> Samples:
        return Rows(values[chosen], labels[chosen])

    def _read(self, path: Path, columns: list[str] | None, numeric: bool) -> tuple[pd.DataFrame, np.ndarray, pd.Series]:
        """The rows, the number of each row's sample, and each sample's label: a float if `numeric`, else a category."""
        if numeric:
            frame, samples, names = self.arrange(path, columns and [*columns, self.label], [], self.facts)
        else:
            frame, samples, names = self.arrange(path, columns, [self.label], self.facts)
        labels = frame[find_columns([self.label], frame.columns)[0]]
        if numeric and not pd.api.types.is_float_dtype(labels):
            raise UserError(
                f"A regression needs numbers, and {labels.name!r} holds text such as {str(labels.iloc[0])!r}. "
                "To take its values as classes, pass --data.task classification."
            )
        if labels.isna().any():
            raise UserError(
                f"{labels.name!r} has no value in {labels.index.name} {labels.isna().idxmax()}. Fill it in, or remove "
                f"the row. {frame.attrs['account']}".strip()
            )
        mixed = labels.groupby(samples).nunique().to_numpy() > 1
        if mixed.any():
            raise UserError(
                f"The sequence {names.iloc[mixed.argmax(), 0]!r} has more than one {labels.name!r}. A sequence takes "
                "one label; if ids repeat from class to class, give each sequence its own."
            )
        return frame, samples, labels.iloc[np.unique(samples, return_index=True)[1]]


class Ragged(Samples):
    """Sequences stored end to end, and padded only to the longest of a batch."""

    def __init__(self, values: Tensor, starts: Tensor, lengths: Tensor, labels: Tensor) -> None:
        self.values, self.starts, self.lengths, self.labels = values, starts, lengths, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lengths = self.lengths[indices]
        steps = torch.arange(int(lengths.max()), device=lengths.device).minimum(lengths[:, None] - 1)
        return self.values[self.starts[indices, None] + steps], lengths, self.labels[indices]


class LabelledSequences(LabelledRows):
    """A long table: a sample is all the rows that share an id.

    Args:
        time: A column of numbers or dates that orders a sequence's rows. By default they are in the file's order.
    """

    def __init__(
        self,
        path: Path,
        test_path: Path | None = None,
        id: str = "id",
        label: str = "label",
        time: str | None = None,
        features: list[str] | None = None,
        reading: Reading | None = None,
        val_share: float = 0.15,
        test_share: float = 0.2,
        batch_size: int = 32,
        task: Task = "auto",
    ) -> None:
        super().__init__(path, test_path, label, features, reading, val_share, test_share, batch_size, task)
        self.facts["keys"] = {"id": id} | ({"time": time} if time not in (None, "none") else {})

    @classmethod
    def arrange(
        cls, source: Any, columns: list[str] | None, labels: list[str], facts: dict[str, Any]
    ) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
        keys = facts["keys"]
        frame = _read_features(source, columns, [keys["id"], *labels], facts)
        id, *time = find_columns(list(keys.values()), frame.columns)
        samples, ids = pd.factorize(frame[id].astype(str))
        order = np.lexsort([*(frame[name].rank() for name in time), samples])
        return frame.iloc[order], samples[order], pd.DataFrame({id: ids})

    @staticmethod
    def samples(values: Tensor, samples: np.ndarray, chosen: Tensor, labels: Tensor) -> Samples:
        lengths = torch.tensor(np.bincount(samples))
        return Ragged(values, (lengths.cumsum(0) - lengths)[chosen], lengths[chosen], labels[chosen])


def _contents(rows: pd.DataFrame, samples: np.ndarray) -> np.ndarray:
    """A number for each sample, which its copies share."""
    starts = np.unique(samples, return_index=True)[1]
    steps = rows.set_axis(np.arange(len(rows)) - starts[samples])  # the index is hashed too, so order counts
    _, groups, counts = np.unique(
        np.add.reduceat(pd.util.hash_pandas_object(steps).to_numpy(), starts), return_inverse=True, return_counts=True
    )
    return np.where(counts[groups] <= _RARE * len(groups), groups, -1 - np.arange(len(groups)))


def _read_features(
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


def _choose_features(frame: pd.DataFrame, asked: Sequence[str] | None, taken: Sequence[str]) -> tuple[list[str], str]:
    """The columns to read, and a sentence on them.

    Identifiers are left out unless `asked` for: in a file sorted by label, a row number gives the answer away.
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
    """Whether a column only names its rows: a row number, an id, or text that hardly repeats."""
    if pd.api.types.is_numeric_dtype(column):
        counts = column.is_monotonic_increasing or column.is_monotonic_decreasing
        dense = column.max() - column.min() < len(column)  # row numbers, since shuffled
        named = re.search(r"(?i:(^|[ _.])id$|编号|序号)|[a-z]I[Dd]$", str(column.name))
        return bool((column % 1 == 0).all() and column.is_unique and (counts or dense or named))
    return column.nunique() > min(max(len(column) / 2, 2), _MOST_CATEGORIES)


def _are_quantities(labels: pd.Series) -> bool:
    """Whether labels that were read as categories are amounts, and not the names or codes of classes."""
    counts = labels.value_counts()
    spellings = counts.index.astype(str)
    if spellings.str.fullmatch(_NUMBER).mean() <= 0.5:
        return False
    few = len(counts) <= min(_MOST_CODES, max(len(labels) / 2, 2))
    even = counts.min() >= max(_EVEN_SHARE * counts.max(), _LEAST_A_CODE)
    return spellings.str.contains(r"\d[.,]\d").any() or not (few or even)


def _label_values(labels: pd.Series) -> Tensor:
    return encode(labels.to_frame(), {"features": [labels.name], "categories": {}})[:, 0]


def _number_facts(training: Tensor, name: str) -> dict[str, Any]:
    """A regression has no classes, and a network with one output."""
    scale, mean = torch.std_mean(training.double(), correction=0)
    if not scale > 0:
        raise UserError(f"{name!r} is {mean:g} in every training sample, so there is nothing to learn.")
    return {"classes": [], "num_classes": 1, "label_mean": float(mean), "label_scale": float(scale)}


def _label_codes(labels: pd.Series, classes: list[str] | None = None) -> tuple[Tensor, list[str]]:
    """Each label's place among the classes, which by default are the labels' own values."""
    classes = classes or [str(name) for name in labels.cat.categories]
    if len(classes) > min(_MOST_CLASSES, max(len(labels) / 2, 2)) and len(classes) == labels.nunique():
        raise UserError(
            f"{labels.name!r} has {len(classes):,} different values in {len(labels):,} samples, so it is no class "
            "label. Name the right column with --data.label, or for a quantity pass --data.task regression."
        )
    codes = pd.Index(classes).get_indexer(labels.astype(str))
    if (codes < 0).any():
        raise unknown("class in the test file", labels[codes < 0].iloc[0], classes)
    return torch.tensor(codes), classes


def _feature_facts(training: pd.DataFrame) -> dict[str, Any]:
    """The facts that `encode` and the network's scaling need, from the training rows alone."""
    text = [name for name in training if not pd.api.types.is_numeric_dtype(training[name])]
    categories = {name: sorted(training[name].dropna().astype(str).unique()) for name in text}
    for name, values in categories.items():
        if len(values) > _MOST_CATEGORIES:
            raise UserError(f"{name!r} has {len(values):,} categories; the limit is {_MOST_CATEGORIES}. Leave it out.")
    facts: dict[str, Any] = {"features": list(training), "categories": categories}
    numbers = pd.DataFrame(encode(training, facts).numpy()).astype(float)
    scale = np.maximum(numbers.std(ddof=0), _LEAST_SCALE * (numbers.max() - numbers.min()))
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


class Stream:
    """One live sequence. Each step costs the same, however long the sequence has grown."""

    def __init__(self, net: Any, facts: dict[str, Any]) -> None:
        if not isinstance(net, SequenceClassifier):
            raise UserError("Only a sequence classifier reads a stream. Use `predict` with this run.")
        self.net, self.facts = net, facts
        self.classes = pd.Index(facts["classes"])
        self.state: RecurrentState | None = None

    @torch.no_grad()
    def push(self, step: Mapping[str, Any] | pd.Series | Sequence[float]) -> pd.Series:
        """The answer after one more step, which is the features by name, or numbers in the model's order."""
        if isinstance(step, Mapping | pd.Series) and "features" in self.facts:
            row = _read_features(pd.DataFrame([dict(step)]), self.facts["features"], [], self.facts | {"keys": {}})
            x = encode(row, self.facts)
        else:
            x = torch.tensor([list(step)], dtype=torch.float32) / self.facts.get("pixel_max", 1)
        if x.shape != (1, self.facts["input_size"]) or x.isinf().any():
            raise UserError(f"A step is {self.facts['input_size']} finite numbers; got {step!r}.")
        logits, self.state = self.net.step(x, self.state)
        if self.classes.empty:  # a regression
            return pd.Series({"prediction": self.facts["label_mean"] + self.facts["label_scale"] * float(logits)})
        return pd.Series(logits[0].softmax(0).numpy(), self.classes, name="probability")
