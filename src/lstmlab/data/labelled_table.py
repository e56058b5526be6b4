"""A user's table of labelled samples: a row each, or a sequence of rows each."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.data.base import DataModule, Rows, Samples, Splits
from lstmlab.data.features import choose_features, describe, encode, label_codes, read_features
from lstmlab.data.labelled import class_facts, hold_out_together
from lstmlab.errors import UserError
from lstmlab.tables import Reading, find_columns

_PREDICTION_BATCH = 256
_RARE = 0.02  # samples that are equal more often than this are so by nature, as in a table of a few flags


class LabelledRows(DataModule):
    """A sample is a row.

    Args:
        test_path: A second table to test on. Without it, `test_share` of each class is held out.
        features: By default every column but the label and identifiers.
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
    ) -> None:
        super().__init__(batch_size)
        self.path, self.test_path, self.label, self.features = path, test_path, label, features
        self.val_share, self.test_share = val_share, test_share
        self.reading = reading or Reading()
        self.facts = {"reading": asdict(self.reading), "keys": {}}  # keys: the columns that tell samples apart

    def split(self) -> Splits:
        frame, samples, names = self._read(self.path, self.features)
        self.reading.check_columns(frame.columns)
        self.facts["reading"] = frame.attrs["reading"]
        taken = find_columns([self.label, *self.facts["keys"].values()], frame.columns)
        features, sentence = choose_features(frame, self.features, taken)
        self.account = f"{frame.attrs['account']}\n{len(names):,} samples; {sentence}".strip()
        labels, classes = label_codes(names)
        shares = [self.val_share] if self.test_path else [self.val_share, self.test_share]
        train, val, *rest = hold_out_together(labels, _contents(frame[features], samples), *shares)
        self.facts |= class_facts(classes) | describe(frame.loc[np.isin(samples, train.numpy()), features])
        values = encode(frame, self.facts)
        parts = [self.samples(values, samples, part, labels) for part in (train, val, *rest)]
        if self.test_path:
            frame, samples, names = self._read(self.test_path, features)
            everything = torch.arange(len(names))
            parts.append(self.samples(encode(frame, self.facts), samples, everything, label_codes(names, classes)[0]))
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
        frame = read_features(source, columns, labels, facts)
        return frame, np.arange(len(frame)), pd.DataFrame({"row": range(1, len(frame) + 1)})

    @staticmethod
    def samples(values: Tensor, samples: np.ndarray, chosen: Tensor, labels: Tensor) -> Samples:
        return Rows(values[chosen], labels[chosen])

    def _read(self, path: Path, columns: list[str] | None) -> tuple[pd.DataFrame, np.ndarray, pd.Series]:
        frame, samples, names = self.arrange(path, columns, [self.label], self.facts)
        labels = frame[find_columns([self.label], frame.columns)[0]]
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
    ) -> None:
        super().__init__(path, test_path, label, features, reading, val_share, test_share, batch_size)
        self.facts["keys"] = {"id": id} | ({"time": time} if time not in (None, "none") else {})

    @classmethod
    def arrange(
        cls, source: Any, columns: list[str] | None, labels: list[str], facts: dict[str, Any]
    ) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
        keys = facts["keys"]
        frame = read_features(source, columns, [keys["id"], *labels], facts)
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
