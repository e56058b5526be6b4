"""Inside a convolutional network: its kernels, and what they respond to."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

from lstmlab.figures import house_style, new_figure

_LAYERS, _KERNELS, _PATCHES = 3, 32, 4  # the most shown: of a network, of a layer, for a kernel
_MOST_KERNELS, _TILES_A_ROW = 64, 16  # of the first layer's weights
_AT_ONCE = 32  # images
_BALANCED = 0.25  # of a kernel's total weight: where its sum is less, a plain area hardly excites it
_LEAST_TILE = 24  # pixels; smaller tiles are enlarged, so that the gaps stay thin
_TILE_COLOURS = {True: "RdBu_r", False: "gray"}  # by whether the values are signed


@dataclass(frozen=True)
class Responses:
    """What the first kernels of one convolution make of the images."""

    name: str
    convolution: nn.Conv2d
    maps: Tensor  # [kernels, height, width], for the first image
    patches: Tensor  # [rank, kernels, channels, height, width]: what each saw where it answered most, one an image


@torch.no_grad()
def measure_responses(network: nn.Module, images: Tensor) -> list[Responses]:
    """The responses of the first, a middle and the last convolution that the images pass through."""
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
    """Each layer's output for the images, in the order in which the layers run."""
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


@house_style()
def kernel_figures(network: nn.Module, images: Tensor, as_ink: bool) -> dict[str, tuple[Figure, str]]:
    """Each figure by its name, with a caption from this network's own numbers. `as_ink` inverts the images."""
    layers = measure_responses(network, images)
    low, high = float(images.min()), float(images.max())  # the images may have been normalised

    def shown(pixels: Tensor) -> np.ndarray:
        return ((high - pixels if as_ink else pixels - low) / (high - low or 1)).numpy()

    def size(pixels: Tensor) -> str:
        return f"{pixels.shape[-2]} by {pixels.shape[-1]}"

    weights = layers[0].convolution.weight.detach().numpy()
    balanced = np.abs(weights.sum((1, 2, 3))) < _BALANCED * np.abs(weights).sum((1, 2, 3))
    titled = {f"{r.name}: {len(r.maps)} of {r.convolution.out_channels} kernels": r for r in layers}
    maps = ", ".join(f"{size(r.maps)} in {r.name}" for r in layers)
    fields = ", ".join(f"{size(r.patches)} pixels in {r.name}" for r in layers)
    return {
        "kernels": (
            _plot_kernels(weights, layers[0].name),
            f"In {balanced.sum()} of {len(weights)} kernels the positive and negative weights nearly cancel, so they "
            "respond to contrast, such as an edge. Any others also respond to plain brightness.",
        ),
        "feature_maps": (
            _plot_feature_maps(shown(images[0]), {title: r.maps.numpy() for title, r in titled.items()}),
            f"An image of {size(images)} becomes maps of {maps}. A map is red where its kernel's pattern is found.",
        ),
        "patches": (
            _plot_patches(weights, {f"{t}, {size(r.patches)} pixels": shown(r.patches) for t, r in titled.items()}),
            f"A kernel sees {fields}. What the patches of a column have in common is what that kernel detects.",
        ),
    }


def _plot_kernels(weights: np.ndarray, layer: str) -> Figure:
    """`weights` is [kernels, channels, height, width]. Each kernel is scaled by its own largest weight."""
    shown = _signed(_displayable(weights[:_MOST_KERNELS]))
    key = "grey is zero" if shown.shape[1] == 3 else "red is positive, blue negative"
    figure = new_figure(10, 0.5 + 0.62 * math.ceil(len(shown) / _TILES_A_ROW))
    _mosaic(figure.subplots(), shown, _TILES_A_ROW, True, f"{layer}: {len(shown)} of {len(weights)} kernels; {key}")
    return figure


def _plot_feature_maps(image: np.ndarray, by_layer: dict[str, np.ndarray]) -> Figure:
    """Beside the image, each layer's maps [kernels, height, width]."""
    figure = new_figure(11.5, 0.4 + 1.5 * len(by_layer))
    figure.suptitle("What each kernel makes of one image; red is positive, blue negative", x=0.01, ha="left")
    grid = figure.add_gridspec(len(by_layer), 2, width_ratios=[1, 7])
    _mosaic(figure.add_subplot(grid[0, 0]), _displayable(image[None]), 1, False, "image")
    for row, (title, maps) in enumerate(by_layer.items()):
        _mosaic(figure.add_subplot(grid[row, 1]), _signed(maps[:, None]), _TILES_A_ROW, True, title)
    return figure


def _plot_patches(weights: np.ndarray, by_layer: dict[str, np.ndarray]) -> Figure:
    """Each layer's patches are [rank, kernels, channels, height, width], in [0, 1]. `weights` are the first one's."""
    figure = new_figure(11.5, 1.1 + 1.8 * len(by_layer))
    figure.suptitle("The patches that excite each kernel most: a column for each kernel", x=0.01, ha="left")
    top, *panels = figure.subplots(1 + len(by_layer), height_ratios=[1] + [4] * len(by_layer))
    count = next(iter(by_layer.values())).shape[1]
    _mosaic(top, _signed(_displayable(weights[:count])), count, True, "the first layer's kernels")
    for axes, (title, patches) in zip(panels, by_layer.items(), strict=True):
        _mosaic(axes, _displayable(patches.reshape(-1, *patches.shape[2:])), patches.shape[1], False, title)
    return figure


def _displayable(tiles: np.ndarray) -> np.ndarray:
    return tiles if tiles.shape[1] == 3 else tiles.mean(1, keepdims=True)


def _signed(tiles: np.ndarray) -> np.ndarray:
    """Into [0, 1], with zero in the middle."""
    return 0.5 + tiles / (2 * np.abs(tiles).max((1, 2, 3), keepdims=True) + 1e-12)


def _mosaic(axes: Axes, tiles: np.ndarray, columns: int, signed: bool, title: str) -> None:
    """Tiles [count, 1 or 3, height, width] in [0, 1], as one picture: an Axes for each would take seconds."""
    zoom = math.ceil(_LEAST_TILE / tiles.shape[3])
    tiles = tiles.repeat(zoom, 2).repeat(zoom, 3)
    gap, columns = tiles.shape[3] // 12, min(columns, len(tiles))
    tiles = np.pad(tiles, [(0, -len(tiles) % columns), (0, 0), (gap, gap), (gap, gap)], constant_values=np.nan)
    picture = np.vstack([np.hstack(list(row)) for row in np.split(tiles.transpose(0, 2, 3, 1), len(tiles) // columns)])
    if picture.shape[2] == 3:
        picture = np.ma.masked_invalid(picture)
    axes.imshow(picture.clip(0, 1), _TILE_COLOURS[signed], vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[], facecolor="#b9cfa4", anchor="W")
    axes.spines[:].set_visible(False)
