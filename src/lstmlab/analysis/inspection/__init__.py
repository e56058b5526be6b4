"""`lstmlab inspect`: figures, a table and a summary of what a trained network holds."""

import math

import pandas as pd
import torch
from torch import Tensor, nn

from lstmlab.analysis.inspection import kernels as kernel_plots
from lstmlab.analysis.inspection import recurrent as memory_plots
from lstmlab.analysis.inspection.capture import Sequences, capture, has_kernels, is_recurrent
from lstmlab.analysis.inspection.kernels import measure_responses
from lstmlab.analysis.inspection.recurrent import OPEN, SHUT, Memory, gradient_by_lag, measure_memory
from lstmlab.data.text import Text
from lstmlab.errors import UserError
from lstmlab.tasks.base import Report
from lstmlab.training.evaluation import save_report
from lstmlab.training.folder import RunFolder
from lstmlab.training.loading import Run
from lstmlab.training.logger import RunLogger

_FADED = 0.01
_TOKENS_SHOWN = 100
_STEADY = 0.01  # a deviation of the share kept so small that what it correlates with hardly matters
_WEAK = 0.3  # a correlation below this explains under a tenth of the variance


def inspect(run: Run) -> Report:
    """Writes into the run folder and its TensorBoard events, and returns what it wrote."""
    nothing = UserError(f"{run.path} uses neither a recurrent layer nor a 2-D convolution, so has nothing to inspect.")
    if not (has_kernels(run.model) or any(map(is_recurrent, run.model.modules()))):
        raise nothing
    data = run.data() if run.settings.get("data") else None
    caught, report, lines = capture(run.model, data), Report(), []
    tokens = None
    if isinstance(data, Text):
        numbers = data.splits.test[torch.tensor([0])][0][:_TOKENS_SHOWN, 0]
        tokens = [run.facts["vocabulary"][number] for number in numbers]
    for name, batch in caught.sequences.items():
        lines += _add_recurrent(report, name, f"{name}_" if len(caught.sequences) > 1 else "", batch, tokens)
    if caught.network is not None:
        lines += _add_kernels(report, caught.network, torch.cat(caught.images), run.facts.get("dark_background", False))
    if not lines:
        raise nothing
    report.texts["inspection"] = "\n".join(lines)

    folder = RunFolder(run.path)
    with folder.locked():
        board = RunLogger(folder.path)
        save_report(report, folder, board, 0)
        board.finalize("success")
    return report


def _add_recurrent(report: Report, name: str, prefix: str, batch: Sequences, tokens: list[str] | None) -> list[str]:
    memories, gradient = measure_memory(batch), gradient_by_lag(*batch)
    steps, x = len(batch.x), batch.x[:, int(batch.lengths.argmax())]
    figures = {}
    for memory in memories:
        suffix = "_" + memory.name.replace(" ", "_") if len(memories) > 1 else ""
        order = memory.half_lives.argsort()
        history = {value: course[:, order].numpy() for value, course in memory.history.items()}
        gates = list(memory.saturation)
        figures[f"gates{suffix}"] = memory_plots.plot_history(history, gates, x.numpy(), tokens, memory.name)
    figures["half_life"] = memory_plots.plot_half_lives({m.name: m.half_lives.numpy() for m in memories}, steps)
    if memories[0].saturation:
        shares = {m.name: {gate: share.numpy() for gate, share in m.saturation.items()} for m in memories}
        figures["saturation"] = memory_plots.plot_saturation(shares, SHUT, OPEN)
    figures["gradient_by_lag"] = memory_plots.plot_gradient(gradient.numpy())
    if relations := {m.name: m.relation for m in memories if m.relation}:
        figures["forgetting"] = memory_plots.plot_forgetting(
            {
                layer: (r.likeness.numpy(), r.kept.numpy(), r.overall, r.by_unit.numpy())
                for layer, r in relations.items()
            }
        )
    report.figures |= {prefix + title: figure for title, figure in figures.items()}
    report.tables[f"{prefix}units"] = pd.concat(map(_units, memories))

    cell, width = type(batch.layer.cell).__name__, batch.layer.hidden_size
    heading = f"{name}: {cell} with {width} units a layer, on {len(batch.lengths)} sequences of up to {steps} steps"
    return [heading, *(line for memory in memories for line in _describe(memory, steps)), _reach(gradient)]


def _units(memory: Memory) -> pd.DataFrame:
    columns = {"half_life": memory.half_lives}
    for gate, (shut, opened) in memory.saturation.items():
        columns |= {f"{gate}_shut": shut, f"{gate}_open": opened}
    if memory.relation:
        columns["keeps_what_agrees"] = memory.relation.by_unit
    table = pd.DataFrame({name: column.numpy() for name, column in columns.items()})
    return table.rename_axis("unit").reset_index().assign(layer=memory.name)[["layer", "unit", *columns]]


def _describe(memory: Memory, steps: int) -> list[str]:
    def span(half_life: Tensor) -> str:
        return f"over {steps}" if half_life > steps else f"{half_life:.3g}"

    lives = memory.half_lives
    lines = [f"Half-life of {memory.state} in steps: median {span(lives.median())}, longest {span(lives.max())}."]
    shares = [f"{gate} {share[0].mean():.0%} / {share[1].mean():.0%}" for gate, share in memory.saturation.items()]
    ungated = "It has no gates. A half-life counts a unit's own loop only; the gradient counts every path."
    lines.append(f"Gates shut / open: {', '.join(shares)}." if shares else ungated)
    if memory.relation and not math.isnan(r := memory.relation.overall):
        finding = (
            "says little of how much is kept" if abs(r) < _WEAK else f"goes with keeping {'more' if r > 0 else 'less'}"
        )
        change = memory.relation.kept.std()
        caveat = f", though the share kept varies by only {change:.1g}" if abs(r) >= _WEAK and change < _STEADY else ""
        lines.append(f"New input that resembles the state {finding} (r = {r:+.2f}){caveat}.")
    return [f"  {memory.name}", *(f"    {line}" for line in lines)]


def _reach(gradient: Tensor) -> str:
    typical = gradient.nanquantile(0.5, dim=0)
    if not typical.max() > 0:
        return "  No gradient reaches the input from the last output."
    last = int((typical >= _FADED * typical.max()).nonzero().max())
    if last == len(typical) - 1:
        return f"  The gradient is still {typical[-1] / typical.max():.0%} of its peak at the longest lag, {last}."
    return f"  The gradient stays under {_FADED:.0%} of its peak beyond a lag of {last}."


def _add_kernels(report: Report, network: nn.Module, images: Tensor, as_ink: bool) -> list[str]:
    layers = measure_responses(network, images)
    low, high = float(images.min()), float(images.max())  # the images may have been normalised

    def shown(pixels: Tensor) -> Tensor:
        return (high - pixels if as_ink else pixels - low) / (high - low or 1)

    weights = layers[0].convolution.weight.detach().numpy()
    titles = [f"{r.name}: {len(r.maps)} of {r.convolution.out_channels} kernels" for r in layers]
    fields = [f"{r.patches.shape[-2]} by {r.patches.shape[-1]} pixels" for r in layers]
    report.figures |= {
        "kernels": kernel_plots.plot_kernels(weights, layers[0].name),
        "feature_maps": kernel_plots.plot_feature_maps(
            shown(images[0]).numpy(), {title: r.maps.numpy() for title, r in zip(titles, layers, strict=True)}
        ),
        "patches": kernel_plots.plot_patches(
            weights,
            {f"{t}, {size}": shown(r.patches).numpy() for t, size, r in zip(titles, fields, layers, strict=True)},
        ),
    }
    lines = [
        f"  {r.name}: {r.convolution.out_channels} kernels, each seeing {size} of the image."
        for r, size in zip(layers, fields, strict=True)
    ]
    return [f"{type(network).__name__}, on {len(images):,} images", *lines]
