"""What all image data shares: decoding files to pixels, input for `predict`, and augmentation."""

import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lstmlab.data.base import DataModule, Samples
from lstmlab.errors import UserError
from lstmlab.tables import read_rows

SUFFIXES = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_PHONE_SUFFIXES = (".heic", ".heif")  # Pillow needs a plugin for these; they are named, not silently left out
_CHUNK = 64  # images decoded, or predicted, at a time
_CLIPPED_SHARE = (
    0.05  # of the training images may pass the pixel range, so that a few hot pixels do not darken the rest
)
_DIMMEST = 1 / 16  # a 16-bit image that stays below this share of white probably has 12 bits or fewer
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")  # Pillow's names for 16 bits a channel

Range = Sequence[float]  # low, high


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES + _PHONE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if _is_image(file) and not file.is_dir())
    return sorted(file for file in files if not any(map(is_hidden, file.relative_to(folder).parts)))


def decode(sources: Sequence[Any], shape: Sequence[int], pixel_range: Range | None = None) -> Iterator[np.ndarray]:
    """Files or PIL images to chunks of uint8 [count, channels, height, width].

    `pixel_range` is the values that become black and white in an image of more than 8 bits.
    """
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # Pillow releases the interpreter's lock
        for start in range(0, len(sources), _CHUNK):
            chunk = sources[start : start + _CHUNK]
            yield np.stack(list(pool.map(lambda source: _pixels(source, shape, pixel_range), chunk)))


def find_pixel_range(files: Sequence[Path], given: Range | None) -> Range | None:
    """The range of values, unless it is `given`, in the images that have more than 8 bits. None if none has."""
    extremes, kinds = [], {}
    for file in files:
        with _opened(file) as image:
            if (values := _deep_values(image)) is not None and (finite := values[np.isfinite(values)]).size:
                if given:
                    return given
                extremes.append((finite.min(), finite.max()))
                kinds[image.mode == "F"] = file
    if len(kinds) > 1:
        raise UserError(
            f"{kinds[True]} holds floating-point pixels and {kinds[False]} whole numbers. Save them all alike or, if "
            "they share one scale, give it: --data.pixel_range '[LOW, HIGH]'."
        )
    if not extremes:
        return None
    darkest, brightest = np.array(extremes, float).T
    low = float(np.quantile(darkest, _CLIPPED_SHARE, method="lower"))
    high = float(np.quantile(brightest, 1 - _CLIPPED_SHARE, method="higher"))
    return low, high if high > low else low + 1


@contextmanager
def _opened(source: str | Path | Image.Image) -> Iterator[Image.Image]:
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"Cannot read the image {source} ({error}). Save it as JPEG, PNG or float32 TIFF, or remove it."
        ) from error


def _pixels(source: str | Path | Image.Image, shape: Sequence[int], pixel_range: Range | None) -> np.ndarray:
    channels, height, width = shape
    with _opened(source) as image:
        if image is not source:
            image.draft(None, (2 * max(shape),) * 2)  # a JPEG then decodes at a fraction of its size
        if (values := _deep_values(image)) is None:
            image = ImageOps.exif_transpose(image)
        else:
            scaled = _scaled(values, pixel_range or _full_range(values))
            image = Image.fromarray((255 * scaled).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def _deep_values(image: Any) -> np.ndarray | None:
    """The upright pixels of an image of more than 8 bits a channel, without transparency. None for any other image."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(image))
    tags = getattr(image, "tag_v2", {})
    if tags.get(PLANAR_CONFIGURATION) == 2 and np.max(tags.get(BITSPERSAMPLE, 1)) > 8:
        raise ValueError("Pillow misreads 16-bit colour that is stored in separate planes")
    if not (getattr(image, "filename", "") and any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile)):
        return None

    def other_byte_order(raw_mode: str) -> str:
        return raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")

    # Pillow keeps only the high byte of 16-bit colour. Decoded in the opposite byte order, that is the low byte.
    with Image.open(image.filename) as high, Image.open(image.filename) as low:
        low.tile = [
            tile._replace(args=(other_byte_order(tile.args[0]), *tile.args[1:]))
            if isinstance(tile.args, tuple)
            else tile._replace(args=other_byte_order(str(tile.args)))
            for tile in low.tile
        ]
        high_bytes, low_bytes = (np.asarray(ImageOps.exif_transpose(part), np.uint16) for part in (high, low))
    return (256 * high_bytes + low_bytes)[..., :3]


def _full_range(values: np.ndarray) -> Range:
    """The range of the image's format, for a model whose training images all had 8 bits."""
    white, brightest = 1 if values.dtype.kind == "f" else 65535, np.nanmax(values)
    if not _DIMMEST * white <= brightest <= white:
        raise ValueError(
            f"the training images had 8 bits, and the scale of its values, up to {brightest:g}, is unknown"
        )
    return 0, white


def _scaled(values: np.ndarray, pixel_range: Range) -> np.ndarray:
    """Into [0, 1]. A missing value is black."""
    low, high = pixel_range
    return (np.nan_to_num(values.astype(np.float32), nan=low).clip(low, high) - low) / (high - low)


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
            pixels = decode(source, facts["image_shape"], facts.get("pixel_range"))
            chunks = (torch.from_numpy(chunk) / 255 for chunk in pixels)
            return pd.DataFrame({"image": names}), ((_on_dark(c) if facts["dark_background"] else c,) for c in chunks)
        images = _from_numbers(source, facts)
        return pd.DataFrame({"row": range(1, len(images) + 1)}), ((chunk,) for chunk in images.split(_CHUNK))


def _on_dark(images: Tensor) -> Tensor:
    """Inverts the images whose edge is light: people write dark on light, and these data sets are light on dark."""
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
    if "pixel_range" in facts and np.asarray(source).dtype != np.uint8:
        values = torch.from_numpy(_scaled(values.numpy(), facts["pixel_range"]))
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
    """Samples whose images are augmented anew each time that they are drawn."""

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
