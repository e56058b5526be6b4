"""A small convolutional classifier, and an optimiser for its kernels."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 3  # Muon's polynomial; it need not converge
_KERNEL_RATE = 7  # times the learning rate: an orthogonal matrix has far smaller entries than Adam's update
_SECOND_BETA, _EPSILON = 0.999, 1e-8  # Adam's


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


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024) for convolution kernels, which torch.optim.Muon does not take, and AdamW for the rest.

    A layer's update is its momentum, as a matrix with a row for each kernel, made nearly orthogonal, so that rare
    directions learn as fast as common ones. A layer that reads the image's few channels is left to AdamW.

    Args:
        dtype: That of the orthogonalisation.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float = 0.0,
        momentum: float = 0.9,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"], group["momentum"])
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float, beta: float) -> None:
        if not (state := self.state[weight]):
            state |= {"steps": 0, "mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
        state["steps"] += 1
        mean = state["mean"].lerp_(gradient, 1 - beta)
        if weight.dim() == 4 and weight.shape[1] > 3:
            nesterov = gradient.lerp(mean, beta).flatten(1).to(self.dtype)
            update, rate = _orthogonalised(nesterov).view_as(weight), _KERNEL_RATE * rate
        else:
            square = state["square"].lerp_(gradient.square(), 1 - _SECOND_BETA) / (1 - _SECOND_BETA ** state["steps"])
            update = mean / (1 - beta ** state["steps"]) / (square.sqrt() + _EPSILON)
        weight.mul_(1 - rate * decay).sub_(update, alpha=rate)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values that are pushed towards 1."""
    (a, b, c), x = _NEWTON_SCHULZ, matrix / (matrix.norm() + _EPSILON)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
