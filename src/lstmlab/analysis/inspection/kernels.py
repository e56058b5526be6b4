"""What the kernels of a convolutional network respond to."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

_LAYERS, _KERNELS, _PATCHES = 3, 32, 4  # the most shown: of a network, of a layer, for a kernel
_AT_ONCE = 32  # images


@dataclass(frozen=True)
class Responses:
    """Of a convolution's first kernels."""

    name: str
    convolution: nn.Conv2d
    maps: Tensor  # [kernels, height, width], for the first image
    patches: Tensor  # [rank, kernels, channels, height, width]: what each saw where it answered most, one an image


@torch.no_grad()
def measure_responses(network: nn.Module, images: Tensor) -> list[Responses]:
    """For the first, a middle and the last convolution that the images pass through."""
    names = {module: name for name, module in network.named_modules() if isinstance(module, nn.Conv2d)}
    first_maps = _outputs(network, names, images[:1])
    spatial = [layer for number, layer in enumerate(first_maps) if number == 0 or layer.kernel_size != (1, 1)]
    chosen = [spatial[place] for place in torch.linspace(0, len(spatial) - 1, _LAYERS).round().long().unique()]
    peaks = [
        {layer: output[:, :_KERNELS].flatten(2).max(2) for layer, output in _outputs(network, chosen, part).items()}
        for part in images.split(_AT_ONCE)
    ]
    responses = []
    for layer in chosen:
        heights, places = (torch.cat(part) for part in zip(*(found[layer] for found in peaks), strict=True))
        best = heights.topk(min(_PATCHES, len(images)), dim=0).indices  # [rank, kernels]
        patches = _fields(network, layer, images[best.flatten()], places.gather(0, best).flatten())
        maps = first_maps[layer][0, :_KERNELS]
        responses.append(Responses(names[layer] or "convolution", layer, maps, patches.unflatten(0, best.shape)))
    return responses


def _outputs(network: nn.Module, layers: Iterable[nn.Conv2d], images: Tensor) -> dict[nn.Conv2d, Tensor]:
    """In the order in which the layers run."""
    outputs: dict[nn.Conv2d, Tensor] = {}

    def note(layer: nn.Conv2d, _: tuple, output: Tensor) -> None:
        outputs.setdefault(layer, output.clone())  # a ReLU may follow in place

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(note))
        network(images)
    return outputs


@torch.enable_grad()
def _fields(network: nn.Module, layer: nn.Conv2d, images: Tensor, places: Tensor) -> Tensor:
    """The part of each image that one place of the layer's map depends on, found from its gradient.

    That needs no knowledge of the strides, pooling and branches on the way.
    """
    reached = []
    for part, at in zip(images.split(_AT_ONCE), places.split(_AT_ONCE), strict=True):
        part = part.clone().requires_grad_()
        output = _outputs(network, [layer], part)[layer].flatten(2)[torch.arange(len(part)), :, at]
        reached.append(torch.autograd.grad(output.sum(), part)[0].ne(0).any(1))
    rows, columns = (_spans(torch.cat(reached).any(across)) for across in (2, 1))
    return torch.stack([image[:, down, along] for image, down, along in zip(images, rows, columns, strict=True)])


def _spans(reached: Tensor) -> list[slice]:
    """Slices of one size that cover the true entries of each row."""
    length = reached.shape[1]
    first, stop = reached.int().argmax(1), length - reached.flip(1).int().argmax(1)
    size = int(((stop - first) * reached.any(1)).max()) or length
    return [slice(start, start + size) for start in ((first + stop - size) // 2).clamp(0, length - size).tolist()]
