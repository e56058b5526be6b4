"""Predicting a sample's label, whatever the network and its input."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lstmlab.figures import house_style, new_figure
from lstmlab.tasks.base import ExportSpec, Outputs, Report, Task
from lstmlab.tasks.optimization import Optimization

_MISTAKES_SHOWN = 24


class Classification(Task):
    """A batch is `(*inputs, labels)`, and `net(*inputs)` gives logits.

    Args:
        image_shape: Known where the inputs are images; the misclassified ones are then shown.
    """

    def __init__(
        self,
        net: nn.Module,
        classes: list[str],
        image_shape: list[int] | None = None,
        label_smoothing: float = 0.0,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(net, optimization)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must lie in [0, 1); got {label_smoothing}.")
        self.classes, self.image_shape, self.label_smoothing = classes, image_shape, label_smoothing

    def setup(self, stage: str) -> None:
        if stage == "fit" and not self.trainer.ckpt_path and hasattr(self.net, "prepare_for_training"):
            self.net.prepare_for_training()  # type: ignore[operator]

    def loss(self, batch: Any) -> Tensor:
        *inputs, labels = batch
        return cross_entropy(self.net(*inputs), labels, label_smoothing=self.label_smoothing)

    def outputs(self, batch: Any) -> Outputs:
        *inputs, labels = batch
        logits = self.net(*inputs)
        losses = cross_entropy(logits, labels, label_smoothing=self.label_smoothing, reduction="none")
        return {"loss": losses, "chosen": logits.argmax(-1), "label": labels}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        right = outputs["chosen"] == outputs["label"]
        return {"loss": float(outputs["loss"].mean()), "accuracy": float(right.double().mean())}

    def report(self, outputs: Outputs, data: Any) -> Report:
        chosen, labels, size = outputs["chosen"], outputs["label"], len(self.classes)
        counts = (labels * size + chosen).bincount(minlength=size * size).view(size, size)  # [real, predicted]
        wrong = (chosen != labels).nonzero()[:, 0]
        report = Report(
            scores={"baseline/commonest_class/accuracy": int(counts.sum(1).max()) / len(labels)},
            figures={"confusion_matrix": plot_confusion(counts.numpy(), self.classes)},
            verdict=f"{len(wrong):,} of {len(labels):,} test samples are misclassified.",
        )
        if self.image_shape and len(wrong):
            worst = wrong[outputs["loss"][wrong].argsort(descending=True)[:_MISTAKES_SHOWN]]
            images = data.splits.test[worst][0].cpu().view(-1, *self.image_shape)
            captions = [f"{self.classes[labels[i]]}\n→ {self.classes[chosen[i]]}" for i in worst]
            title = "The worst mistakes: real class → predicted class"
            report.figures["misclassified"] = plot_images(images.numpy(), captions, title)
        return report

    def predict(self, source: tuple[pd.DataFrame, Iterable[tuple[Tensor, ...]]]) -> pd.DataFrame:
        """From what names each sample and the batches of inputs, to the class and each class's probability."""
        names, batches = source
        logits = torch.cat([self.net(*inputs) for inputs in batches])
        table = pd.DataFrame(logits.softmax(-1).numpy(), columns=[f"p({name})" for name in self.classes])
        table.insert(0, "prediction", [self.classes[index] for index in logits.argmax(-1).tolist()])
        return pd.concat([names, table], axis=1)

    def export_spec(self, facts: dict[str, Any], read_data: Any) -> ExportSpec:
        metadata: dict[str, Any] = {"classes": self.classes}
        if self.image_shape:
            inputs = {"images": torch.rand(2, *self.image_shape)}
            metadata |= {name: facts[name] for name in ("pixel_max", "dark_background") if name in facts}
        elif {"features", "categories", "input_mean", "input_scale"} <= set(facts):
            metadata["columns"] = [
                column
                for name in facts["features"]
                for column in [f"{name}={value}" for value in facts["categories"].get(name, ())] or [name]
            ]
            rows = torch.randn(2, 7, facts["input_size"]) * torch.tensor(facts["input_scale"])
            rows += torch.tensor(facts["input_mean"])
            sequences = {"sequences": rows, "lengths": torch.tensor([7, 6])}
            inputs = sequences if facts.get("keys") else {"rows": rows[:, 0].contiguous()}
        else:  # the user's own data, whose shapes only a real batch tells
            *batch, _ = next(iter(read_data().test_dataloader()))
            inputs = {f"input_{number}": tensor[torch.arange(2) % len(tensor)] for number, tensor in enumerate(batch)}
        return ExportSpec(
            self.net, inputs, ["probabilities"], metadata, ["sequences"], lambda *x: self.net(*x).softmax(-1)
        )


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
