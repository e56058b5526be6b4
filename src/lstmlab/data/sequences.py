"""Sequences with a target at some of their steps, and the base of the generated ones."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lstmlab.data.base import DataModule, Samples, Splits
from lstmlab.errors import UserError, unknown
from lstmlab.tables import find_columns, read_rows

_VALIDATION_SEED = 2**32  # past any seed that training samples can have


class Sequences(Samples):
    """A batch is (x, y, loss_mask, accuracy_mask), cut to the last step that enters the loss.

    Args:
        x, y: Inputs and targets: numbers [count, steps, features], or symbols [count, steps].
        loss_mask: [count, steps], whether a step enters the loss.
        accuracy_mask: Whether it also counts towards the accuracy. By default the same as `loss_mask`.
    """

    def __init__(self, x: Any, y: Any, loss_mask: Any, accuracy_mask: Any = None) -> None:
        self.x, self.y, self.loss_mask = _tensor(x), _tensor(y), _tensor(loss_mask)
        self.accuracy_mask = self.loss_mask if accuracy_mask is None else _tensor(accuracy_mask)
        self.lengths = self.loss_mask.shape[1] - self.loss_mask.flip(1).byte().argmax(1)

    @classmethod
    def continuing(cls, sequences: Sequence[Any], accuracy_mask: Sequence[Any]) -> Self:
        """Sequences of any lengths, in which each step is to be predicted from those before it."""
        padded = pad_sequence([_tensor(sequence) for sequence in sequences], batch_first=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        loss_mask = torch.arange(1, padded.shape[1]) < lengths[:, None]
        marks = pad_sequence([_tensor(marks) for marks in accuracy_mask], batch_first=True)
        return cls(padded[:, :-1], padded[:, 1:], loss_mask, marks[:, 1:])

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, ...]:
        steps, rows = int(self.lengths[indices].max()), indices.to(self.x.device)
        return tuple(
            part[:, :steps].index_select(0, rows) for part in (self.x, self.y, self.loss_mask, self.accuracy_mask)
        )


def _tensor(values: Any) -> Tensor:
    tensor = torch.as_tensor(values)
    return tensor.float() if tensor.is_floating_point() else tensor


class SequenceData(DataModule):
    """Data for `SequencePrediction`. Subclasses fill in the class variables and write `sequences`."""

    inputs: ClassVar[Sequence[str]]
    outputs: ClassVar[Sequence[str]]
    kind: ClassVar[Literal["values", "symbol", "keys"]]  # real numbers, one of the outputs, or any set of them

    def __init__(self, batch_size: int) -> None:
        super().__init__(batch_size)
        self.facts = {"inputs": list(self.inputs), "outputs": list(self.outputs), "kind": self.kind}

    def sequences(self) -> tuple[Sequences, Sequences, Sequences]:
        """For training, validation and test."""
        raise NotImplementedError

    def split(self) -> Splits:
        train, val, test = self.sequences()
        self.facts["prior"] = self._best_constant(train.y[train.loss_mask]).tolist()
        return Splits(train, val, test)

    def _best_constant(self, targets: Tensor) -> Tensor:
        if self.kind == "values":
            return targets.mean(0)
        if self.kind == "keys":
            return ((targets.sum(0) + 1) / (len(targets) + 2)).logit()
        return ((targets.bincount(minlength=len(self.outputs)) + 1) / len(targets)).log()

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> Tensor:
        """One sequence: symbols parted by spaces, or a table with a row for each step and a column for each input."""
        names = facts["inputs"]
        if facts["kind"] == "symbol":
            symbols = str(source).split() or [""]
            for symbol in symbols:
                if symbol not in names:
                    raise unknown("symbol", symbol, names)
            return torch.tensor([names.index(symbol) for symbol in symbols])
        rows = read_rows(source, names)
        numbers = rows[find_columns(names, rows.columns)].select_dtypes("number").dropna()
        if numbers.shape != (len(rows), len(names)):
            raise UserError(f"Every row needs a number in each of the columns {', '.join(names)}.")
        return torch.tensor(numbers.to_numpy("float32"))


class Generated(SequenceData):
    """Subclasses write `generate`. The training samples follow the run's seed; the held-out ones never change."""

    test_seed = _VALIDATION_SEED + 1

    def __init__(self, samples: int, held_out: int, batch_size: int) -> None:
        super().__init__(batch_size)
        at_least(1, samples=samples, held_out=held_out)
        self.samples, self.held_out = samples, held_out

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        raise NotImplementedError

    def generate_test(self, count: int, rng: np.random.Generator) -> Sequences:
        return self.generate(count, rng)

    def sequences(self) -> tuple[Sequences, Sequences, Sequences]:
        return (
            self.generate(self.samples, np.random.default_rng(self.order_seed)),
            self.generate(self.held_out, np.random.default_rng(_VALIDATION_SEED)),
            self.generate_test(self.held_out, np.random.default_rng(self.test_seed)),
        )


def at_least(minimum: int, **settings: int) -> None:
    for name, value in settings.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}; got {value}.")
