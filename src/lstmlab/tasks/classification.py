"""Predicting a sample's label, whatever the network and its input: one of several classes, or a number."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lstmlab.figures import BASELINE, MODEL, house_style, new_figure
from lstmlab.tasks.base import ExportSpec, Outputs, Report, SequenceInfo, Task
from lstmlab.tasks.optimization import Optimization

# As many as fit in a figure, or under the scores in a terminal.
_MISTAKES_SHOWN, _IMAGES_A_ROW, _CLASSES_DRAWN, _CLASSES_PRINTED, _DOTS_DRAWN = 24, 8, 25, 10, 2000
_RIDGE_PENALTIES = np.logspace(-3, 5, 9)  # from least squares to nearly the mean, on standardised features


class Classification(Task):
    """A batch is `(*inputs, labels)`, and `net(*inputs)` gives logits.

    Where the data has no `classes`, its label is a number and this is a regression: the network's one output is the
    label, less `label_mean` and over `label_scale`.

    Args:
        image_shape: Known where the inputs are images; the misclassified ones are then shown.
        label_smoothing: For classes only.
    """

    def __init__(
        self,
        net: nn.Module,
        classes: list[str],
        image_shape: list[int] | None = None,
        label_smoothing: float = 0.0,
        optimization: Optimization | None = None,
        label_mean: float | None = None,
        label_scale: float | None = None,
    ) -> None:
        super().__init__(net, optimization)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must lie in [0, 1); got {label_smoothing}.")
        self.classes, self.image_shape = classes, image_shape
        self.label = _Class(classes, label_smoothing) if classes else _Number(label_mean or 0.0, label_scale or 1.0)

    def setup(self, stage: str) -> None:
        if stage == "fit" and not self.trainer.ckpt_path and hasattr(self.net, "prepare_for_training"):
            self.net.prepare_for_training()  # type: ignore[operator]

    def forward(self, *inputs: Any) -> Tensor:
        """Logits [batch, classes], or numbers [batch] in the label's units."""
        output = self.net(*inputs)
        return output if self.classes else self.label.answer(output)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(batch) if isinstance(batch, Tensor) else self(*(batch[:-1] or batch))

    def loss(self, batch: Any) -> Tensor:
        *inputs, labels = batch
        return self.label.losses(self.net(*inputs), labels).mean()

    def outputs(self, batch: Any) -> Outputs:
        *inputs, labels = batch
        output = self.net(*inputs)
        return {"loss": self.label.losses(output, labels), "output": output, "label": labels}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        return {"loss": float(outputs["loss"].mean())} | self.label.scores(outputs["output"], outputs["label"])

    def report(self, outputs: Outputs, data: Any) -> Report:
        report = self.label.report(outputs["output"], outputs["label"], data)
        chosen, labels = outputs["output"].argmax(1), outputs["label"]
        if self.image_shape and self.classes and len(wrong := (chosen != labels).nonzero()[:, 0]):
            worst = wrong[outputs["loss"][wrong].argsort(descending=True)[:_MISTAKES_SHOWN]]
            images = data.splits.test[worst][0].cpu().view(-1, *self.image_shape)
            captions = [f"{self.classes[labels[i]]}\n→ {self.classes[chosen[i]]}" for i in worst]
            report.figures["misclassified"] = _plot_mistakes(images.numpy(), captions)
        return report

    def predict(self, source: tuple[pd.DataFrame, Iterable[tuple[Tensor, ...]]]) -> pd.DataFrame:
        """Takes a table that names the samples and their inputs in batches, and adds the predictions to the table."""
        names, batches = source
        return pd.concat([names, self.label.table(torch.cat([self.net(*inputs) for inputs in batches]))], axis=1)

    def export_spec(self, facts: dict[str, Any], read_data: Any) -> ExportSpec:
        metadata: dict[str, Any] = {"classes": self.classes} if self.classes else {}
        if self.image_shape:
            inputs = {"images": torch.rand(2, *self.image_shape)}
            metadata |= {name: facts[name] for name in ("pixel_max", "pixel_range", "dark_background") if name in facts}
        elif columns := _input_columns(facts):
            metadata["columns"] = columns
            rows = torch.tensor(facts["input_mean"]) + torch.tensor(facts["input_scale"]) * torch.randn(2, 7, 1)
            sequences = {"sequences": rows, "lengths": torch.tensor([7, 6])}
            inputs = sequences if facts.get("keys") else {"rows": rows[:, 0].contiguous()}
        else:  # the user's own data, whose shapes only a real batch tells
            *batch, _ = next(iter(read_data().test_dataloader()))
            inputs = {f"input_{number}": tensor[torch.arange(2) % len(tensor)] for number, tensor in enumerate(batch)}
        outputs = ["probabilities" if self.classes else "prediction"]
        return ExportSpec(
            self.net, inputs, outputs, metadata, ["sequences"], lambda *x: self.label.answer(self.net(*x))
        )

    def sequence_info(self, data: Any, layer: nn.Module) -> SequenceInfo:
        return SequenceInfo(inputs=_input_columns(getattr(data, "facts", {})))


def _input_columns(facts: dict[str, Any]) -> list[str]:
    """The name of each input, if the data is a table. A text column is one input for each of its values."""
    if not {"features", "categories", "input_mean", "input_scale"} <= set(facts):
        return []
    values = facts["categories"]
    groups = ([f"{name}={value}" for value in values[name]] if name in values else [name] for name in facts["features"])
    return [column for group in groups for column in group]


@dataclass(frozen=True)
class _Class:
    """The loss, scores and report for a label that is one of several classes. `output` is logits."""

    names: list[str]
    smoothing: float

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(output, labels, label_smoothing=self.smoothing, reduction="none")

    def answer(self, output: Tensor) -> Tensor:
        return output.softmax(-1)

    def table(self, output: Tensor) -> pd.DataFrame:
        table = pd.DataFrame(self.answer(output).numpy(), columns=[f"p({name})" for name in self.names])
        table.insert(0, "prediction", [self.names[index] for index in output.argmax(-1).tolist()])
        return table

    def scores(self, output: Tensor, labels: Tensor) -> dict[str, float]:
        """Balanced accuracy is the mean recall of the classes that the split has."""
        right, samples = output.argmax(1) == labels, labels.bincount()
        recall = labels[right].bincount(minlength=len(samples)).double() / samples
        return {"accuracy": float(right.double().mean()), "balanced_accuracy": float(recall.nanmean())}

    def report(self, output: Tensor, labels: Tensor, data: Any) -> Report:
        from sklearn.metrics import precision_recall_fscore_support, roc_auc_score  # slow to import, so only here

        size, chosen, probabilities = len(self.names), output.argmax(1), self.answer(output.double()).numpy()
        precision, recall, _, samples = precision_recall_fscore_support(
            labels.numpy(), chosen.numpy(), labels=range(size), average=None, zero_division=np.nan
        )
        auc = [  # of each class against the rest
            roc_auc_score(labels.numpy() == code, probabilities[:, code]) if 0 < count < len(labels) else math.nan
            for code, count in enumerate(samples)
        ]
        by_class = {"samples": samples.astype(int), "recall": recall, "precision": precision, "auc": auc}
        table = pd.DataFrame({"class": self.names} | by_class)
        present = int((samples > 0).sum())
        baseline = {"accuracy": float(samples.max() / len(labels)), "balanced_accuracy": 1 / present}
        report = Report(tables={"classes": table}, verdict=_verdict(table, int((chosen == labels).sum())))
        if present > 1:
            report.scores["test/auc"], baseline["auc"] = float(table["auc"].mean()), 0.5
        report.scores |= {f"baseline/commonest_class/{name}": score for name, score in baseline.items()}
        confusion = (labels * size + chosen).bincount(minlength=size * size).view(size, size)
        report.figures["confusion_matrix"] = _plot_confusion(confusion.numpy(), self.names)
        return report


def _verdict(by_class: pd.DataFrame, right: int) -> str:
    """The mistakes beside those of the commonest class, the classes that are never found, and the worst recalls."""
    total, commonest = by_class["samples"].sum(), by_class.loc[by_class["samples"].idxmax()]
    lines = [
        f"{total - right:,} of {total:,} test samples are misclassified; always answering "
        f"{commonest['class']!r} would miss {total - commonest['samples']:,}."
    ]
    if len(missed := by_class[by_class["recall"] == 0]):
        listed = [f"{name!r} ({count:,} in the test set)" for name, count in missed[["class", "samples"]].to_numpy()]
        lines.append(
            f"Never found: {', '.join(listed[:_CLASSES_PRINTED])}{', ...' * (len(listed) > _CLASSES_PRINTED)}. "
            "Accuracy hides a rare class; judge by balanced accuracy and AUC."
        )
    worst = by_class.nsmallest(_CLASSES_PRINTED, "recall").sort_index()
    lines += ["", worst.to_string(index=False, float_format="%.3f", na_rep="-", max_colwidth=30)]
    if len(worst) < len(by_class):
        lines.append(f"These have the lowest recall; classes.csv has all {len(by_class):,}.")
    return "\n".join(lines)


@dataclass(frozen=True)
class _Number:
    """The loss, scores and report for a label that is a number. `output` is [batch, 1], standardised."""

    mean: float
    scale: float

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return (output[:, 0] - (labels - self.mean) / self.scale).square()

    def answer(self, output: Tensor) -> Tensor:
        return self.mean + self.scale * output[:, 0].float()

    def table(self, output: Tensor) -> pd.DataFrame:
        return pd.DataFrame({"prediction": self.answer(output).numpy()})

    def scores(self, output: Tensor, labels: Tensor) -> dict[str, float]:
        return _errors(self.answer(output), labels)

    def report(self, output: Tensor, labels: Tensor, data: Any) -> Report:
        ours, linear = self.answer(output), _linear_baseline(data)[: len(labels)]
        baselines = {"mean": _errors(torch.full_like(labels, self.mean), labels), "linear": _errors(linear, labels)}
        rmse, of_mean, of_linear = (scores["rmse"] for scores in (_errors(ours, labels), *baselines.values()))
        verdict = f"The RMSE is {rmse:.4g}, against {of_linear:.4g} for a linear model and {of_mean:.4g} for the mean."
        if rmse >= of_mean:
            verdict += " The network is no better than the mean."
        elif rmse >= of_linear:
            verdict += " The network is no better than the linear model."
        return Report(
            scores={f"baseline/{by}/{name}": score for by in baselines for name, score in baselines[by].items()},
            figures={"predictions": _plot_predictions(labels.numpy(), ours.numpy(), linear.numpy())},
            verdict=verdict,
        )


def _errors(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """R squared is left out where the labels do not vary, as it has no value there."""
    errors, variance = predicted.double() - labels, float(labels.double().var(correction=0))
    mse = float(errors.square().mean())
    return {"rmse": math.sqrt(mse), "mae": float(errors.abs().mean())} | (
        {"r2": 1 - mse / variance} if variance else {}
    )


def _linear_baseline(data: Any) -> Tensor:
    """Ridge regression's predictions for the test split. Its penalty is chosen within the training split."""
    from sklearn.impute import SimpleImputer  # slow to import, and only a regression's report needs them
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def gathered(batches: Iterable[Sequence[Tensor]]) -> list[np.ndarray]:
        pairs = [(_fixed_size(*inputs), labels) for *inputs, labels in batches]
        return [torch.cat(part).cpu().double().numpy() for part in zip(*pairs, strict=True)]

    model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), RidgeCV(_RIDGE_PENALTIES))
    model.fit(*gathered(data.train_dataloader()))
    return torch.from_numpy(model.predict(gathered(data.test_dataloader())[0]))


def _fixed_size(x: Tensor, lengths: Tensor | None = None) -> Tensor:
    """A row for each sample. A sequence becomes its first, last and mean step, its sum and its length."""
    if lengths is None:
        return x.flatten(1)
    real = x.masked_fill(torch.arange(x.shape[1], device=x.device)[:, None] >= lengths[:, None, None], math.nan)
    last = x[torch.arange(len(x), device=x.device), lengths - 1]
    return torch.cat([x[:, 0], last, real.nanmean(1), real.nansum(1), lengths[:, None]], dim=1)


@house_style()
def _plot_predictions(labels: np.ndarray, ours: np.ndarray, linear: np.ndarray) -> Figure:
    figure = new_figure(5, 4.8)
    axes = figure.subplots()
    shown = np.random.default_rng(0).permutation(len(labels))[:_DOTS_DRAWN]
    axes.axline((labels[0], labels[0]), slope=1, color=BASELINE, linestyle=":", label="a perfect prediction")
    for name, predicted, colour in (("linear model", linear, BASELINE), ("network", ours, MODEL)):
        axes.scatter(labels[shown], predicted[shown], s=12, alpha=0.7, linewidths=0, color=colour, label=name)
    axes.set(title="Test samples", xlabel="real value", ylabel="predicted value")
    axes.legend()
    return figure


@house_style()
def _plot_confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """`counts` is [real, predicted]. Colour is the share of the real class."""
    side = 2.5 + 0.3 * min(len(classes), _CLASSES_DRAWN)
    figure = new_figure(side, side)
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root keeps rare mistakes visible
    axes.set(title="Test samples", xlabel="predicted class", ylabel="real class")
    if len(classes) <= _CLASSES_DRAWN:
        names = [name[:20] for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 3 else 0)
        axes.set_yticks(range(len(names)), names)
        for real, predicted in np.argwhere(counts).tolist():
            colour = "white" if shares[real, predicted] > 0.4 else "black"
            axes.text(predicted, real, counts[real, predicted], ha="center", va="center", color=colour, size=8)
    return figure


@house_style()
def _plot_mistakes(images: np.ndarray, captions: Sequence[str]) -> Figure:
    """`images` is [count, channels, height, width], in [0, 1]."""
    rows = math.ceil(len(images) / _IMAGES_A_ROW)
    figure = new_figure(9, 0.4 + 1.45 * rows)
    figure.suptitle("The worst mistakes: real class → predicted class", x=0.01, ha="left")
    for number, (image, caption) in enumerate(zip(images, captions, strict=True), 1):
        axes = figure.add_subplot(rows, _IMAGES_A_ROW, number)
        axes.imshow(image.transpose(1, 2, 0).clip(0, 1), cmap="gray_r", vmin=0, vmax=1)
        axes.set_axis_off()
        axes.set_title("\n".join(line[:16] for line in caption.splitlines()), loc="center", size=8)
    return figure
