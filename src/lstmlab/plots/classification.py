"""Where a classifier goes wrong."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lstmlab.figures import house_style, new_figure

_MOST_CLASSES_NAMED = 25
_IMAGES_A_ROW = 8


@house_style()
def plot_confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """`counts` is [real, predicted]. Colour is the share of the real class."""
    side = 2.5 + 0.3 * min(len(classes), _MOST_CLASSES_NAMED)
    figure = new_figure(side, side)
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root keeps rare mistakes visible
    axes.set(title="Test samples", xlabel="predicted class", ylabel="real class")
    if len(classes) <= _MOST_CLASSES_NAMED:
        names = [name[:20] for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 3 else 0)
        axes.set_yticks(range(len(names)), names)
        for real, predicted in np.argwhere(counts):
            colour = "white" if shares[real, predicted] > 0.4 else "black"
            axes.text(predicted, real, counts[real, predicted], ha="center", va="center", color=colour, size=8)
    return figure


@house_style()
def plot_images(images: np.ndarray, captions: Sequence[str], title: str) -> Figure:
    """`images` is [count, channels, height, width], in [0, 1]."""
    rows = math.ceil(len(images) / _IMAGES_A_ROW)
    figure = new_figure(9, 0.4 + 1.45 * rows)
    figure.suptitle(title, x=0.01, ha="left")
    for number, (image, caption) in enumerate(zip(images, captions, strict=True), 1):
        axes = figure.add_subplot(rows, _IMAGES_A_ROW, number)
        show_image(axes, image)
        axes.set_title("\n".join(line[:16] for line in caption.splitlines()), loc="center", size=8)
    return figure


def show_image(axes: Axes, image: np.ndarray) -> None:
    axes.imshow(image.transpose(1, 2, 0).clip(0, 1), cmap="gray_r", vmin=0, vmax=1)
    axes.set_axis_off()
