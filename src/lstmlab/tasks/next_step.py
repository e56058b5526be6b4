"""Predicting a series one step ahead, and further by feeding the predictions back."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import mse_loss

from lstmlab.errors import UserError
from lstmlab.figures import MODEL, TRUTH, house_style, new_figure
from lstmlab.networks.next_step import ChangePredictor
from lstmlab.tasks.base import ExportSpec, Outputs, Report, SequenceInfo, Task
from lstmlab.tasks.optimization import Optimization

_SIGNIFICANT = 1.96  # standard errors, for 5% two-sided


class NextStep(Task):
    """A batch is [batch, window + 1, columns]. Every step of it is supervised; the first column is scored.

    Args:
        restart: The length of a multi-step forecast, after which it starts again from real rows.
        free_running: Also forecast the whole test span from its first window alone.
    """

    net: ChangePredictor

    def __init__(
        self,
        net: ChangePredictor,
        columns: list[str],
        window: int,
        restart: int = 50,
        free_running: bool = True,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(net, optimization)
        if restart < 1:
            raise ValueError(f"restart must be at least 1; got {restart}.")
        self.columns, self.window, self.restart, self.free_running = columns, window, restart, free_running

    def loss(self, batch: Tensor) -> Tensor:
        return mse_loss(self.net.next_changes(batch[:, :-1]), self.net.changes(batch)[:, 1:])

    def outputs(self, batch: Tensor) -> Outputs:
        forecast, truth = self.net(batch[:, :-1]), batch[:, -1]
        miss = self.net.changes(torch.stack([truth, forecast], dim=1))  # on the scale of the training loss
        return {"loss": miss.square().mean((1, 2)), "forecast": forecast[:, 0], "truth": truth[:, 0]}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        return {"loss": float(outputs["loss"].mean()), "rmse": _rmse(outputs["forecast"], outputs["truth"])}

    def rollout(self, windows: Tensor, steps: int) -> Tensor:
        """[batch, steps, columns]. Every column continues from its own forecast; no real row is read."""
        rows = []
        for _ in range(steps):
            rows.append(self.net(windows))
            windows = torch.cat([windows[:, 1:], rows[-1][:, None]], dim=1)
        return torch.stack(rows, dim=1)

    def report(self, outputs: Outputs, data: Any) -> Report:
        truth, rows = outputs["truth"], len(outputs["truth"])
        times = data.frame.index[data.test_start :][:rows]
        last_values = torch.tensor(data.frame.iloc[data.test_start - 1 :, 0].to_numpy("float32")[:rows])
        modes = {"rmse": ("point_by_point", 1, "One step ahead, from real values")}
        modes["restart_rmse"] = (
            "multi_sequence",
            self.restart,
            f"Restarted from real values every {self.restart} steps",
        )
        if self.free_running:
            modes["rollout_rmse"] = ("free_running", rows, "Free-running: fed only its own predictions")

        report = Report(verdict=_verdict(outputs["forecast"] - truth, last_values - truth))
        for score, (figure, length, title) in modes.items():
            origins = torch.arange(0, rows, length)
            forecast = outputs["forecast"]
            if length > 1:
                windows = data.splits.test[origins][:, :-1].to(self.device)
                forecast = self.rollout(windows, min(length, rows))[..., 0].flatten()[:rows]
            held = last_values[origins].repeat_interleave(length)[:rows]
            ours, baseline = _rmse(forecast, truth), _rmse(held, truth)
            report.scores |= {f"test/{score}": ours, f"baseline/last_value/{score}": baseline}
            if length > 1:
                report.verdict += (
                    f"\nUp to {min(length, rows):,} steps ahead, its RMSE is {ours:.4g} against {baseline:.4g}."
                )
            title += f"\nRMSE {ours:.4g}; repeating the last value, {baseline:.4g}"
            report.figures[figure] = _plot_predictions(
                times, truth.numpy(), forecast.numpy(), length, self.columns[0], title
            )
        return report

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The `restart` rows that follow the frame."""
        if len(frame) < self.window:
            raise UserError(f"The model reads the last {self.window} rows, and the data has {len(frame)}.")
        window = torch.tensor(frame.to_numpy("float32")[None, -self.window :])
        rows = pd.DataFrame(self.rollout(window, self.restart)[0].numpy(), columns=self.columns)
        rows.insert(0, "steps_ahead", range(1, self.restart + 1))
        return rows

    def export_spec(self, facts: dict[str, Any], read_data: Any) -> ExportSpec:
        working = self.net.level_mean + self.net.change_scale * torch.randn(2, self.window, len(self.columns))
        inputs = {"rows": working.sinh() if self.net.relative else working}
        return ExportSpec(self.net, inputs, ["next_row"], {"columns": self.columns})

    def sequence_info(self, data: Any, layer: torch.nn.Module) -> SequenceInfo:
        changes = [f"change in {name}" for name in self.columns]
        return SequenceInfo(inputs=changes if self.net.relative else changes + self.columns)


@house_style()
def _plot_predictions(
    times: Any, truth: np.ndarray, forecast: np.ndarray, length: int, label: str, title: str
) -> Figure:
    """Each run of `length` predictions is its own line, with a dot where it starts."""
    figure = new_figure(9, 3.4)
    axes = figure.subplots()
    axes.plot(times, truth, color=TRUTH, linewidth=2.6, alpha=0.45, label="real")
    length = len(truth) if length == 1 else length
    for start in range(0, len(truth), length):
        span, name = slice(start, start + length), None if start else "predicted"
        axes.plot(times[span], forecast[span], color=MODEL, marker="o", markersize=3, markevery=[0], label=name)
    axes.set(title=title, xlabel=times.name, ylabel=label)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _rmse(forecast: Tensor, truth: Tensor) -> float:
    return math.sqrt(mse_loss(forecast.double(), truth.double()))


def _verdict(errors: Tensor, baseline_errors: Tensor) -> str:
    """A lower RMSE counts only if it is more than noise: the Diebold-Mariano test on one-step squared errors."""
    ours, baseline = errors.double().square(), baseline_errors.double().square()
    gain = baseline - ours
    noise = _SIGNIFICANT * gain.std(correction=0) / math.sqrt(len(gain))
    finding = "beats" if gain.mean() > noise else "is worse than" if gain.mean() < -noise else "is no better than"
    sizes = f"RMSE {ours.mean().sqrt():.4g} against {baseline.mean().sqrt():.4g}"
    return f"One step ahead, the model {finding} repeating the last value ({sizes})."
