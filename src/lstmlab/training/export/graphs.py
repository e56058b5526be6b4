"""What the exported model of each task takes and gives. The checkpoint alone supplies it, with no data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lstmlab.errors import UserError
from lstmlab.networks.language import NextToken
from lstmlab.tasks.classification import Classification
from lstmlab.tasks.forecasting import Forecasting
from lstmlab.tasks.language import LanguageModel
from lstmlab.tasks.next_step import NextStep
from lstmlab.training.export.forecaster import ServedForecaster
from lstmlab.training.loading import Run

_BATCH, _STEPS = 2, 7  # of the examples; the exporter would take a size of 1 to be fixed


class Graph(nn.Module):
    """A network with named inputs and outputs.

    Args:
        call: Takes the inputs in their order, and returns the outputs. Not `net` itself: the exporter cannot trace a
            loop in a module that has two names.
        inputs: An example of each. The first dimension is the batch.
        any_length: The inputs whose second dimension is free too.
    """

    def __init__(
        self,
        net: nn.Module,
        call: Callable[..., Sequence[Tensor]],
        inputs: dict[str, Tensor],
        outputs: list[str],
        metadata: dict[str, Any],
        any_length: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.net, self.call, self.inputs, self.outputs = net, call, inputs, outputs
        self.metadata, self.any_length = metadata, any_length

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.call(*inputs))


def graph_of(run: Run) -> Graph:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if isinstance(run.model, Classification):
            return _classifier(run.model, run)
        if isinstance(run.model, NextStep):
            return _next_step(run.model)
        if isinstance(run.model, Forecasting):
            return _forecaster(run.model, run.facts)
        if isinstance(run.model, LanguageModel) and isinstance(run.model.net, NextToken):
            return _language_model(run.model.net, run.model.vocabulary)
    raise UserError(
        f"lstmlab exports forecasters, classifiers and language models, and this run is a {type(run.model).__name__}. "
        "For any other network call torch.onnx.export on lstmlab.load(RUN).model; its Recurrent layers become "
        "ONNX loops there too."
    )


def _classifier(task: Classification, run: Run) -> Graph:
    facts, net = run.facts, task.net
    metadata: dict[str, Any] = {"classes": task.classes}
    if task.image_shape:
        inputs = {"images": torch.rand(_BATCH, *task.image_shape)}
        metadata |= {name: facts[name] for name in ("pixel_max", "dark_background") if name in facts}
    elif {"features", "categories", "input_mean", "input_scale"} <= set(facts):
        metadata["columns"] = _spelled_out(facts["features"], facts["categories"])
        rows = torch.normal(0, 1, (_BATCH, _STEPS, facts["input_size"]))
        rows = rows * torch.tensor(facts["input_scale"]) + torch.tensor(facts["input_mean"])
        sequences = {"sequences": rows, "lengths": _STEPS - torch.arange(_BATCH)}
        inputs = sequences if facts.get("keys") else {"rows": rows[:, 0].contiguous()}
    else:  # the user's own data, whose shapes only a real batch tells
        *batch, _ = next(iter(run.data().test_dataloader()))
        inputs = {f"input_{number}": tensor[torch.arange(_BATCH) % len(tensor)] for number, tensor in enumerate(batch)}
    return Graph(net, lambda *x: [net(*x).softmax(-1)], inputs, ["probabilities"], metadata, ["sequences"])


def _next_step(task: NextStep) -> Graph:
    net = task.net
    working = net.level_mean + net.change_scale * torch.randn(_BATCH, task.window, len(task.columns))
    inputs = {"rows": working.sinh() if net.relative else working}
    return Graph(net, lambda rows: [net(rows)], inputs, ["next_row"], {"columns": task.columns})


def _forecaster(task: Forecasting, facts: dict[str, Any]) -> Graph:
    served, reading, categories = ServedForecaster(task, facts), facts["reading"], facts["encoding"]["categories"]
    metadata = {
        "targets": reading["target"],
        "columns": _spelled_out(reading["target"] + reading["inputs"], categories),
        "known": _spelled_out(reading["known"], categories),
        "time_unit": served.time_unit,
        "series": facts["ids"] if reading["id"] else [],
    }
    return Graph(served, served.forward, served.examples(_BATCH), ["forecast", "lower", "upper"], metadata)


def _language_model(net: NextToken, vocabulary: list[str]) -> Graph:
    def call(tokens: Tensor, state: Tensor) -> list[Tensor]:
        logits, final = net(tokens.T, state.permute(1, 2, 0, 3).unbind())
        return [
            logits.transpose(0, 1),
            torch.stack([final] if isinstance(final, Tensor) else final).permute(2, 0, 1, 3),
        ]

    layers = net.recurrent
    state = torch.zeros(_BATCH, len(layers.cell.states), layers.num_layers, layers.hidden_size)
    inputs = {"tokens": torch.randint(len(vocabulary), (_BATCH, _STEPS)), "state": state}
    return Graph(net, call, inputs, ["logits", "next_state"], {"vocabulary": vocabulary}, ["tokens"])


def _spelled_out(names: list[str], categories: dict[str, list[str]]) -> list[str]:
    """A column of text stands as one column of 0 and 1 for each of its values."""
    groups = ([f"{name}={value}" for value in categories[name]] if name in categories else [name] for name in names)
    return [column for group in groups for column in group]
