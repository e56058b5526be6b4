"""A small convolutional classifier, and an optimiser for its kernels."""

import torch
from torch import Tensor, nn


class CNN(nn.Module):
    """Stages of 3x3 convolutions with batch norm, each ending in 2x2 pooling. Takes pixels in [0, 1].

    Args:
        image_shape: Channels, height, width.
        widths: The number of kernels in each stage.
        depth: The number of convolutions in every stage, or in each.
        mirror: Outside training, average the logits of an image and its mirror image.
    """

    def __init__(
        self,
        image_shape: list[int],
        num_classes: int,
        widths: tuple[int, ...] = (32, 64),
        depth: int | tuple[int, ...] = 2,
        dropout: float = 0.2,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        depths = (depth,) * len(widths) if isinstance(depth, int) else depth
        if min((*widths, *depths), default=1) < 1 or len(depths) != len(widths):
            raise ValueError("widths and depth must be at least 1, with one depth or as many as there are widths.")
        self.mirror = mirror
        channels, height, width = image_shape
        layers: list[nn.Module] = []
        for kernels, count in zip(widths, depths, strict=True):
            for number in range(1, count + 1):
                # Pooling ahead of the norm and the ReLU leaves them a quarter of the work.
                pooling = [nn.MaxPool2d(2, ceil_mode=True)] if number == count else []
                convolution = nn.Conv2d(channels, kernels, 3, padding=1, bias=False)
                layers += [convolution, *pooling, nn.BatchNorm2d(kernels), nn.ReLU(inplace=True)]
                channels = kernels
            height, width = (height + 1) // 2, (width + 1) // 2
        self.features = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(channels * height * width, num_classes))

    def forward(self, images: Tensor) -> Tensor:
        logits = self.head(self.features(images))
        if self.mirror and not self.training:
            return (logits + self.head(self.features(images.flip(-1)))) / 2
        return logits
