"""What all image data shares: decoding files to pixels, input for `predict`, and augmentation."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lstmlab.data.base import DataModule, Samples
from lstmlab.errors import UserError
from lstmlab.tables import read_rows

SUFFIXES = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_PHONE_SUFFIXES = (".heic", ".heif")  # Pillow needs a plugin for these; they are named, not silently left out
_CHUNK = 64  # images decoded, or predicted, at a time


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES + _PHONE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if _is_image(file) and not file.is_dir())
    return sorted(file for file in files if not any(map(is_hidden, file.relative_to(folder).parts)))


def decode(sources: Sequence[Any], shape: Sequence[int]) -> Iterator[np.ndarray]:
    """Files or PIL images to chunks of uint8 [count, channels, height, width]."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # Pillow releases the interpreter's lock
        for start in range(0, len(sources), _CHUNK):
            yield np.stack(list(pool.map(lambda source: _pixels(source, shape), sources[start : start + _CHUNK])))


def _pixels(source: Path | Image.Image, shape: Sequence[int]) -> np.ndarray:
    if not isinstance(source, Image.Image):
        try:
            with Image.open(source) as file:
                file.draft(None, (2 * max(shape),) * 2)  # a JPEG then decodes at a fraction of its size
                return _pixels(file, shape)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UserError(
                f"Cannot read the image {source} ({error}). Save it as JPEG or PNG, or remove it."
            ) from error
    channels, height, width = shape
    image = ImageOps.exif_transpose(source)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


class ImageData(DataModule):
    """Batches hold pixels in [0, 1]. Subclasses give the facts `image_shape`, `pixel_max` and `dark_background`."""

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> tuple[pd.DataFrame, Iterator[tuple[Tensor]]]:
        """An image, a folder or list of images, or an array or table with a row of pixels for each image."""
        if isinstance(source, str | Path):
            path = Path(source)
            if path.is_dir() or _is_image(path):
                source = find_images(path) if path.is_dir() else [path]
                if not source:
                    raise UserError(f"{path} holds no images ({', '.join(SUFFIXES)}).")
            else:
                source = read_rows(path)
        if isinstance(source, Image.Image):
            source = [source]
        if isinstance(source, list) and source and isinstance(source[0], str | Path | Image.Image):
            names = [str(item) if isinstance(item, str | Path) else number for number, item in enumerate(source)]
            chunks = (torch.from_numpy(chunk) / 255 for chunk in decode(source, facts["image_shape"]))
            return pd.DataFrame({"image": names}), ((_on_dark(c) if facts["dark_background"] else c,) for c in chunks)
        images = _from_numbers(source, facts)
        return pd.DataFrame({"row": range(1, len(images) + 1)}), ((chunk,) for chunk in images.split(_CHUNK))


def _on_dark(images: Tensor) -> Tensor:
    """People write dark on light, and these data sets are light on dark. The edge tells which an image is."""
    edge = torch.cat([images[..., [0, -1], :].flatten(1), images[..., [0, -1]].flatten(1)], dim=1)
    return torch.where(edge.median(1).values[:, None, None, None] > 0.5, 1 - images, images)


def _from_numbers(source: Any, facts: dict[str, Any]) -> Tensor:
    shape, size = facts["image_shape"], int(np.prod(facts["image_shape"]))
    if isinstance(source, pd.DataFrame):
        source = source.drop(columns=[name for name in source if str(name).lower() in ("label", "target", "class")])
    try:
        values = torch.tensor(np.asarray(source, dtype=np.float32))
    except ValueError as error:
        raise UserError(f"Pixels must be numbers: {error}") from error
    if not values.numel() or (list(values.shape[-1:]) != [size] and list(values.shape[-2:]) != shape[1:]):
        raise UserError(f"The model reads images of {shape} or rows of {size} pixels; got {list(values.shape)}.")
    if values.numel() % size or not ((values >= 0) & (values <= facts["pixel_max"])).all():
        raise UserError(f"The model reads {shape} pixels from 0 to {facts['pixel_max']}, with none missing.")
    return values.reshape(-1, *shape) / (facts["pixel_max"] if values.max() > 1 else 1)


@dataclass(frozen=True)
class Augmentation:
    """Each image gets its own random change, up to these sizes."""

    shift: float = 0.0  # pixels
    turn: float = 0.0  # degrees
    zoom: float = 0.0  # share of the size
    flip: bool = False  # left to right

    def __call__(self, images: Tensor) -> Tensor:
        """[batch, channels, height, width], floating point."""
        count, _, height, width = images.shape
        angle, zoom, side, *shifts = torch.rand(5, count, device=images.device) * 2 - 1
        angle, zoom = angle * math.radians(self.turn), 1 + zoom * self.zoom
        mirror = torch.where((side < 0) & self.flip, -1.0, 1.0)
        if self.turn or self.zoom:
            across, down = (shift * self.shift for shift in shifts)
        else:  # whole pixels keep the image sharp
            across, down = ((shift * (self.shift + 0.499)).round() for shift in shifts)
        cos, sin = zoom * angle.cos(), zoom * angle.sin()
        matrix = torch.stack([mirror * cos, -sin, 2 * across / width, mirror * sin, cos, 2 * down / height], dim=1)
        grid = affine_grid(matrix.view(count, 2, 3), list(images.shape), align_corners=False)
        return grid_sample(images, grid, align_corners=False)


class Augmented(Samples):
    def __init__(self, samples: Samples, augmentation: Augmentation) -> None:
        self.samples, self.augmentation = samples, augmentation

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        images, labels = self.samples[indices]
        return self.augmentation(images), labels

    def place(self, device: torch.device) -> None:
        self.samples.place(device)


def augmented(samples: Samples, augmentation: Augmentation | None) -> Samples:
    return Augmented(samples, augmentation) if augmentation else samples
