"""A user's folder of class folders."""

import hashlib
import math
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from lstmlab.data.base import Samples, Splits, class_facts, hold_out_together
from lstmlab.data.images import (
    Augmentation,
    ImageData,
    Range,
    augmented,
    decode,
    find_images,
    find_pixel_range,
    is_hidden,
)
from lstmlab.errors import UserError

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
Labelled = list[tuple[Path, str]]


class DiskImages(Samples):
    """Decoded once into a scratch file and read from it a batch at a time, so memory does not grow with the folder."""

    def __init__(self, files: Sequence[Path], labels: Tensor, shape: list[int], pixel_range: Range | None) -> None:
        self.labels, self.shape = labels, shape
        cache = user_cache_path("lstmlab", ensure_exists=True)  # not the temporary folder, which may be in memory
        self.store = tempfile.TemporaryFile(dir=cache)  # noqa: SIM115
        weakref.finalize(self, self.store.close)
        for chunk in decode(files, shape, pixel_range):
            self.store.write(chunk.tobytes())

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        pixels = np.empty((len(indices), *self.shape), np.uint8)
        for image, index in zip(pixels, indices.tolist(), strict=True):
            self.store.seek(index * math.prod(self.shape))
            self.store.readinto(image.data)
        return torch.from_numpy(pixels) / 255, self.labels[indices]


class ImageFolder(ImageData):
    """`path/<class>/...`, or `path/{train,val,test}/<class>/...`. A split that is not given is drawn from training.

    Args:
        size: Images are resized to this many pixels a side.
        pixel_range: The values of black and white in images of more than 8 bits. By default the training images' range.
    """

    def __init__(
        self,
        path: Path,
        size: int = 64,
        val_share: float = 0.15,
        test_share: float = 0.15,
        augmentation: Augmentation | None = None,
        batch_size: int = 32,
        pixel_range: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(batch_size)
        if not 4 <= size <= 2048:
            raise ValueError(f"size must lie between 4 and 2048 pixels; got {size}.")
        if pixel_range and not pixel_range[0] < pixel_range[1]:
            raise ValueError(f"pixel_range is a low and a higher value; got {pixel_range}.")
        self.path, self.shape, self.augmentation, self.pixel_range = path, [3, size, size], augmentation, pixel_range
        self.shares = {"test": test_share, "val": val_share}

    def split(self) -> Splits:
        if not self.path.is_dir():
            raise UserError(f"There is no folder {self.path}.")
        given = {_SPLIT_NAMES.get(folder.name.lower()): folder for folder in _subfolders(self.path)}
        is_split = "train" in given and (None not in given or _labelled(given["train"]))  # or a class of vehicles
        folders = {name: folder for name, folder in given.items() if name} if is_split else {"train": self.path}
        parts = {name: found for name, folder in folders.items() if (found := _labelled(folder))}
        if "train" not in parts:
            raise UserError(f"{folders['train']} should hold a folder of images for each class, and holds none.")
        classes = sorted({label for _, label in parts["train"]})
        self.facts = class_facts(classes) | {"image_shape": self.shape, "input_size": math.prod(self.shape)}
        self.facts |= {"pixel_max": 255, "dark_background": False}
        codes = {name: code for code, name in enumerate(classes)}
        if strangers := {label for part in parts.values() for _, label in part} - set(codes):
            raise UserError(f"The classes {sorted(strangers)} have no training images in {folders['train']}.")

        def labels(part: Labelled) -> Tensor:
            return torch.tensor([codes[label] for _, label in part], dtype=torch.long)

        if drawn := {name: share for name, share in self.shares.items() if name not in parts}:
            pool = parts["train"]
            contents = np.array([hashlib.sha256(file.read_bytes()).hexdigest() for file, _ in pool], object)
            for name, indices in zip(
                ["train", *drawn], hold_out_together(labels(pool), contents, *drawn.values()), strict=True
            ):
                parts[name] = [pool[index] for index in indices.tolist()]
        files = {name: [file for file, _ in part] for name, part in parts.items()}
        pixel_range = find_pixel_range(files["train"], self.pixel_range)
        train, val, test = (
            DiskImages(files[name], labels(parts[name]), self.shape, pixel_range) for name in Splits._fields
        )
        self.account = f"{len(classes)} classes; images: {len(train):,} train, {len(val):,} val, {len(test):,} test."
        if pixel_range:
            self.facts["pixel_range"] = list(pixel_range)
            self.account += f" Pixels of more than 8 bits run from {pixel_range[0]:g} to {pixel_range[1]:g}."
        return Splits(augmented(train, self.augmentation), val, test)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.is_dir() and not is_hidden(entry.name))


def _labelled(folder: Path) -> Labelled:
    return [(file, class_folder.name) for class_folder in _subfolders(folder) for file in find_images(class_folder)]
