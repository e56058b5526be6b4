"""Random shifts, turns and flips of training images, a whole batch at a time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lstmlab.data.base import Samples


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
