"""The base of every datamodule: whole batches gathered from tensors, their splits, and a hash of each split."""

import hashlib
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import Dataset

from lstmlab.errors import UserError

_SHARE_OF_GPU = 0.25  # of its free memory, for one split: three of them still leave room to train
_CHUNK = 2**18  # numbers hashed at a time, which stay in the cache
_SPLIT_SEED = 0  # not the run's seed: runs are compared on the same held-out samples


class Samples:
    """A set of samples that hands out a whole batch at once."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, indices: Tensor) -> Any:
        raise NotImplementedError

    def place(self, device: torch.device) -> None:
        """Move the tensors among the attributes to a device, if it has room for them."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        if has_room(device, sum(tensor.nbytes for tensor in tensors.values() if tensor.device != device)):
            vars(self).update({name: tensor.to(device) for name, tensor in tensors.items()})


def has_room(device: torch.device, size: int) -> bool:
    if device.type == "cuda":
        return size < torch.cuda.mem_get_info(device)[0] * _SHARE_OF_GPU
    return device.type == "cpu"


class Rows(Samples):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        vars(self).update({f"tensor_{number}": tensor for number, tensor in enumerate(tensors)})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor[indices] for tensor in vars(self).values())


class Windows(Samples):
    """Sample i is the `length` rows of a series that begin at `starts[i]`. Windows exist only within a batch."""

    def __init__(self, series: Tensor, starts: Tensor, length: int) -> None:
        self.series, self.starts, self.offsets = series, starts, torch.arange(length)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.series[self.starts[indices, None] + self.offsets]  # [batch, length, columns]


class Splits(NamedTuple):
    train: Samples
    val: Samples
    test: Samples


class Batches:
    """Takes the place of a DataLoader. `size` is the global batch size: each of `ranks` processes takes its part."""

    def __init__(self, samples: Samples, size: int, seed: int | None = None, rank: int = 0, ranks: int = 1) -> None:
        self.samples, self.seed, self.rank, self.ranks = samples, seed, rank, ranks
        self.bounds = [*range(0, len(samples), size), len(samples)]
        if seed is not None and len(samples) > size and len(samples) % size == 1:
            del self.bounds[-2]  # batch norm cannot train on a last batch of one, so it joins the one before
        self.epoch = 0
        self.sampler, self.batch_sampler = self, None  # where Lightning looks for `set_epoch`

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Any]:
        if self.seed is None:
            order = torch.arange(len(self.samples))
        else:
            order = torch.randperm(len(self.samples), generator=torch.Generator().manual_seed(self.seed + self.epoch))
        for start, end in pairwise(self.bounds):
            batch = order[start:end]
            mine = batch[self.rank :: self.ranks]
            yield self.samples[mine if len(mine) else batch[:1]]  # every rank must step; `weight` voids the filler

    def weight(self, batch_index: int) -> float:
        """The factor on this rank's mean loss that makes the mean over ranks the mean over the whole batch."""
        whole = self.bounds[batch_index + 1] - self.bounds[batch_index]
        return len(range(self.rank, whole, self.ranks)) * self.ranks / whole


class DataModule(LightningDataModule):
    """Subclasses write `split`.

    `facts` is plain data that only the data knows: sizes, names, scaling. Each fact fills the constructor argument of
    the same name in the task and its network, and is stored in every checkpoint.
    """

    shuffle = True
    account = ""  # how the data was read, printed before training
    splits: Splits

    def __init__(self, batch_size: int = 32) -> None:
        super().__init__()
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; got {batch_size}.")
        self.batch_size = batch_size
        self.facts: dict[str, Any] = {}

    def split(self) -> Splits:
        """Read or generate the data, and fill `self.facts` from its training part."""
        raise NotImplementedError

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> Any:
        """Turn what a user passes to `predict` into what the task's `predict` takes."""
        return source

    def setup(self, stage: str) -> None:
        if not hasattr(self, "splits"):
            self.order_seed = int(torch.randint(2**31, ()))  # the same on every rank
            self.splits = self.split()
            for name, samples in self.splits._asdict().items():
                if not len(samples):
                    raise UserError(f"The data leaves no {name} samples. Give more data, or change how it is split.")
        if self.trainer:
            for samples in self.splits:
                samples.place(self.trainer.strategy.root_device)

    def teardown(self, stage: str) -> None:
        """Between stages the data is on the CPU, as the model is, so a task's `finalize` and `report` can use both."""
        for samples in getattr(self, "splits", ()):
            samples.place(torch.device("cpu"))

    def train_dataloader(self) -> Batches:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return Batches(self.splits.train, self.batch_size, self.order_seed if self.shuffle else None, rank, ranks)

    def val_dataloader(self) -> Batches:
        """Whole on every rank: nothing is padded or dropped, so the score is that of a single device."""
        return Batches(self.splits.val, self.batch_size)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits.test, self.batch_size)

    def predict_dataloader(self) -> Batches:
        return self.test_dataloader()


def fingerprints(data: LightningDataModule | None) -> dict[str, str]:
    """A hash of each split, by which a run notices that its data has changed.

    It covers the tensors, arrays, tables and lists that the samples hold. Any other datamodule gets one hash, of the
    tensors, arrays, tables and Datasets among its attributes.
    """
    if isinstance(data, DataModule) and hasattr(data, "splits"):
        parts = data.splits._asdict()
    else:
        attributes = vars(data).values() if data else ()
        held = [value for value in attributes if isinstance(value, Dataset) or hasattr(value, "shape")]
        parts = {"all": held} if held else {}
    return {name: _digest(part, set()).hex() for name, part in parts.items()}


def _digest(value: Any, outer: set[int]) -> bytes:
    """Single numbers are left out: they are settings, such as a batch size, and change no sample."""
    pieces: Iterable[Any]
    if type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy"):
        return _digest([column for _, column in value.items()] if value.ndim == 2 else value.to_numpy(), outer)
    if type(value) is np.ndarray and value.dtype.hasobject:
        return _digest(value.tolist(), outer)
    if type(value) is np.ndarray or (isinstance(value, Tensor) and value.layout == torch.strided):
        pieces = _chunks(value if value.ndim else value[None])
    elif isinstance(value, io.BufferedRandom):  # samples that were decoded into a scratch file
        value.seek(0)
        pieces = iter(partial(value.read, _CHUNK), b"")
    elif id(value) in outer:
        return b""
    elif isinstance(value, list | tuple):
        inner = outer | {id(value)}
        pieces = (
            repr(item).encode() if isinstance(item, int | float | str) else _digest(item, inner) for item in value
        )
    elif isinstance(value, dict | Samples | Dataset) or is_dataclass(value):
        items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        pieces = sorted(_digest(item, outer | {id(value)}) for item in items.values())
    else:
        return b""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _chunks(array: Any) -> Iterator[bytes]:
    """The bytes of a tensor or an array, some rows at a time: a view of overlapping windows is large as a copy."""
    rows = _CHUNK // max(math.prod(array.shape[1:]), 1) + 1
    for start in range(0, len(array), rows):
        chunk = array[start : start + rows]
        if isinstance(chunk, Tensor):
            chunk = (
                chunk.detach().cpu().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8).numpy()
            )
        yield chunk.tobytes()


def hold_out(labels: Tensor, *shares: float) -> list[Tensor]:
    """The indices of a training part and of one more part for each share. Every class is split in the same shares.

    A class keeps a training sample first; after that, each part gets at least one of its samples.
    """
    if min(shares) <= 0 or sum(shares) >= 1:
        raise UserError(f"The held-out shares must each be above 0, with a sum below 1; got {shares}.")
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(_SPLIT_SEED))
    by_class = order[labels[order].argsort(stable=True)].split(labels.bincount().tolist())
    pieces = []
    for members in by_class:
        sizes: list[int] = []
        for share in shares:
            sizes.append(max(min(max(round(share * len(members)), 1), len(members) - sum(sizes) - 1), 0))
        pieces.append(members.split([len(members) - sum(sizes), *sizes]))
    return [torch.cat(part).sort().values for part in zip(*pieces, strict=True)]


def hold_out_together(labels: Tensor, contents: np.ndarray, *shares: float) -> list[Tensor]:
    """As `hold_out`, but samples with equal `contents` stay in one part: a copy of a training sample tests nothing."""
    groups = pd.factorize(contents)[0]
    parts = hold_out(labels[torch.from_numpy(np.unique(groups, return_index=True)[1])], *shares)
    return [torch.from_numpy(np.flatnonzero(np.isin(groups, part.numpy()))) for part in parts]


def class_facts(classes: Sequence[Any]) -> dict[str, Any]:
    if len(classes) < 2:
        raise UserError(f"A classifier needs at least two classes, and the data has {list(classes)}.")
    return {"classes": [str(name) for name in classes], "num_classes": len(classes)}
