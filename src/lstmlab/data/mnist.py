"""MNIST and Fashion-MNIST, from IDX files that are found on disk or downloaded."""

import gzip
import zlib
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torchvision import datasets

from lstmlab.data.base import Rows, Splits, class_facts, hold_out
from lstmlab.data.images import Augmentation, ImageData, augmented
from lstmlab.errors import UserError
from lstmlab.files import download

_SOURCES = {"mnist": datasets.MNIST, "fashion-mnist": datasets.FashionMNIST}  # for addresses, checksums and classes
_SYSTEM_FOLDER = Path("/usr/share/datasets")  # Debian's dataset-fashion-mnist installs here
_UNSIGNED_BYTES = b"\0\0\x08"


class ByteImages(Rows):
    """Images that are kept as bytes, in a quarter of the memory, and scaled to [0, 1] a batch at a time."""

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, ...]:
        images, labels = super().__getitem__(indices)
        return images / 255, labels


class Mnist(ImageData):
    """The published test set is the test set; validation is drawn from the training set.

    Args:
        path: A folder that holds the four IDX files, at any depth, gzipped or not.
    """

    def __init__(
        self,
        name: Literal["mnist", "fashion-mnist"] = "mnist",
        path: Path | None = None,
        val_share: float = 0.05,
        augmentation: Augmentation | None = None,
        batch_size: int = 128,
    ) -> None:
        super().__init__(batch_size)
        self.dataset, self.path, self.val_share, self.augmentation = name, path, val_share, augmentation

    def split(self) -> Splits:
        source = _SOURCES[self.dataset]
        images, labels, test_images, test_labels = (_read_idx(self._file(*file)) for file in source.resources)
        if (len(images), len(test_images)) != (len(labels), len(test_labels)):
            raise UserError("The IDX files do not belong together: they count different numbers of images and labels.")
        self.facts = class_facts([name.split(" - ")[0] for name in source.classes])  # MNIST's are "0 - zero", ...
        self.facts |= {"image_shape": [1, *images.shape[1:]], "input_size": images[0].numel()}
        self.facts |= {"pixel_max": 255, "dark_background": True}
        labels = labels.long()
        train, val = (ByteImages(images[part, None], labels[part]) for part in hold_out(labels, self.val_share))
        return Splits(augmented(train, self.augmentation), val, ByteImages(test_images[:, None], test_labels.long()))

    def _file(self, name: str, md5: str) -> Path:
        folder = self.path or _SYSTEM_FOLDER / self.dataset
        pattern = name.removesuffix(".gz").replace("-idx", "[-.]idx") + "*"
        found = sorted(file for file in folder.rglob(pattern) if file.is_file() and file.suffix != ".zip")
        if len({file.parent for file in found}) > 1:
            raise UserError(f"{folder} holds {name} more than once. Pass one of its subfolders as --data.path.")
        if found:
            return found[0]
        if self.path:
            raise UserError(f"{folder} holds no {name}. Put the four IDX files there, or leave out --data.path.")
        advice = "Pass --data.path with a folder that holds the four IDX files"
        advice += ", or install Debian's dataset-fashion-mnist." if self.dataset == "fashion-mnist" else "."
        return download(_SOURCES[self.dataset].mirrors[0] + name, f"md5:{md5}", advice)


def _read_idx(path: Path) -> Tensor:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(_UNSIGNED_BYTES):
            raise ValueError("it has no IDX header")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    except (ValueError, EOFError, IndexError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Fetch it again.") from error
