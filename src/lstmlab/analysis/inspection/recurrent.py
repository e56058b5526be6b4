"""Inside a recurrent layer: what its units hold, for how long, and how far back its gradient reaches."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from torch import Tensor

from lstmlab.analysis.inspection.capture import Sequences
from lstmlab.cells.contract import Values
from lstmlab.cells.lstm import SLSTM
from lstmlab.figures import BASELINE, MODEL, house_style, make_logarithmic, new_figure
from lstmlab.nn.recurrent import Recurrent, RecurrentState

SHUT, OPEN = 0.1, 0.9
_PROBED_STEPS = 128


@dataclass(frozen=True)
class Relation:
    """Does the gate keep the state when new input agrees with it? A row for each step that has one before it."""

    likeness: Tensor  # the correlation, across units, between the candidate and the stored state
    kept: Tensor  # the share of the state that is kept, as a mean over units
    overall: float  # the correlation between those two
    by_unit: Tensor  # each unit's correlation between what it keeps and how far its candidate has its state's sign


@dataclass(frozen=True)
class Memory:
    """The measurements of one layer in one direction."""

    name: str
    state: str
    history: Values  # the gates, the stored state and the output along the longest sequence, [steps, units]
    half_lives: Tensor  # in steps, for each unit
    saturation: Values  # for each gate [2, units]: the share of the time that it is shut, and open
    relation: Relation | None  # None without a gate that forgets


@torch.no_grad()
def measure_memory(batch: Sequences) -> list[Memory]:
    layer, cell = batch.layer, batch.layer.cell
    values = layer.inspect(batch.x, batch.state, batch.lengths)  # each [layers, steps, batch, units]
    valid = torch.arange(len(batch.x))[:, None] < batch.lengths
    state = "c" if "c" in cell.states else cell.states[0]
    others = [name for name in values if name not in (state, cell.states[0])]
    gates = [name for name in others if values[name].min() >= 0 and values[name].max() <= 1]
    candidate = next((name for name in others if name not in (*gates, *cell.states)), None)
    kept = _kept_by_gate(batch, values)
    longest = int(batch.lengths.argmax())

    memories = []
    for index in range(len(layer.layers)):
        depth, backward = divmod(index, layer.directions)
        own = {name: value[index] for name, value in values.items()}
        share = kept[index][valid].mean(0) if kept is not None else _kept_by_slope(batch, values, valid, state, index)
        relation = None
        if kept is not None and candidate and valid[1:].any():
            now, before = (slice(-1), slice(1, None)) if backward else (slice(1, None), slice(-1))
            pairs = valid[1:]
            relation = relate(kept[index][now][pairs], own[candidate][now][pairs], own[state][before][pairs])
        memories.append(
            Memory(
                f"layer {depth + 1}" + (" backward" if backward else ""),
                state,
                {name: own[name][:, longest] for name in (*gates, state, cell.states[0])},
                torch.where(share < 1, math.log(0.5) / share.double().log(), math.inf),
                {g: torch.stack([own[g][valid] < SHUT, own[g][valid] > OPEN]).float().mean(1) for g in gates},
                relation,
            )
        )
    return memories


def relate(kept: Tensor, candidate: Tensor, stored: Tensor) -> Relation:
    """All three are [steps, units]; `stored` is the state that each step met."""
    likeness, mean_kept = _correlation(candidate.T, stored.T), kept.mean(1)
    known = likeness.isfinite()
    likeness, mean_kept = likeness[known], mean_kept[known]
    return Relation(
        likeness, mean_kept, float(_correlation(likeness, mean_kept)), _correlation(kept, candidate * stored.sign())
    )


def _correlation(a: Tensor, b: Tensor) -> Tensor:
    """Pearson's, along the first dimension; NaN where either is constant."""
    a, b = (x.double() - x.double().mean(0) for x in (a, b))
    return (a * b).sum(0) / (a.norm(dim=0) * b.norm(dim=0))


def _kept_by_gate(batch: Sequences, values: Values) -> Tensor | None:
    """The share of its state that each unit keeps at each step, if a gate decides that."""
    cell = batch.layer.cell
    if isinstance(cell, SLSTM):  # its gates act on c and n alike, and what it remembers is c / n
        return 1 - values["i"] / values["n"]
    gate, sign = next(iter(getattr(cell, "memory", {"f": +1}).items()))
    if gate not in values:
        return None
    return values[gate] if sign > 0 else 1 - values[gate]


@torch.enable_grad()
def _kept_by_slope(batch: Sequences, values: Values, valid: Tensor, state: str, index: int) -> Tensor:
    """[units]: the mean size of the derivative of a unit's state by its own last value. In an LSTM that is f."""
    layer, places = batch.layer, valid.nonzero()
    order = torch.randperm(len(places), generator=torch.Generator().manual_seed(0))
    step, row = places[order[:_PROBED_STEPS]].T
    before = tuple(values[name][:, step, row].requires_grad_() for name in layer.cell.states)
    _, after = layer(batch.x[(step + 1) % batch.lengths[row], row][None], before)
    at = layer.cell.states.index(state)
    totals = (after if isinstance(after, Tensor) else after[at])[index].sum(0)
    slopes = (torch.autograd.grad(total, before[at], retain_graph=True)[0][index] for total in totals)
    return torch.stack([slope[:, unit].abs().mean() for unit, slope in enumerate(slopes)])


@torch.enable_grad()
def gradient_by_lag(
    layer: Recurrent, x: Tensor, state: RecurrentState | None = None, lengths: Tensor | None = None
) -> Tensor:
    """[batch, steps]: the size of the gradient that each sequence's last output sends to its input `lag` steps earlier.

    `x` is a batch as the layer takes it. The error at the output is a seeded random vector of length 1, on the forward
    direction's units. A lag that reaches past the start of a sequence gives NaN.
    """
    x = x.detach().requires_grad_()
    output, _ = layer(x, state, lengths)
    output = output if layer.batch_first else output.transpose(0, 1)
    batch, steps, _ = output.shape
    last = torch.full((batch,), steps - 1) if lengths is None else lengths.cpu() - 1
    error = torch.randn(batch, layer.hidden_size, generator=torch.Generator().manual_seed(0))
    error = (error / error.norm(dim=1, keepdim=True)).to(output)
    (gradient,) = torch.autograd.grad(output[torch.arange(batch), last, : layer.hidden_size], x, error)
    sizes = gradient.cpu().double().norm(dim=2)  # the squares of a vanished gradient would underflow in float32
    sizes = sizes if layer.batch_first else sizes.T
    step = last[:, None] - torch.arange(steps)
    return sizes.gather(1, step.clamp(min=0)).masked_fill(step < 0, torch.nan)


_MOST_UNITS, _MOST_INPUT_LINES, _MOST_DOTS = 64, 6, 2000
_SHORTEST = 0.1  # steps
_MEANINGS = {"i": "input gate", "f": "forget gate", "o": "output gate", "r": "reset gate", "z": "update gate"}
_MEANINGS |= {"d": "depth gate", "c": "cell state", "h": "hidden state"}


def _named(letter: str) -> str:
    return f"{_MEANINGS.get(letter, '')} {letter}".strip()


@house_style()
def plot_history(
    history: dict[str, np.ndarray], gates: list[str], x: np.ndarray, tokens: list[str] | None, layer: str
) -> Figure:
    """A heat map for each value [steps, units], under the sequence's input `x` or, for a text, its tokens."""
    figure = new_figure(10, 1.5 + 1.25 * len(history))
    heights = ([] if tokens else [0.7]) + [1] * len(history)
    panels = list(figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0])
    title = f"One sequence through {layer}. A row is a unit; the longest memories are at the top."
    panels[0].set_title(title)
    if tokens:
        labels = [token.replace("\n", "¶") for token in tokens]
        panels[-1].set_xticks(range(len(tokens)), labels, rotation=90 * (max(map(len, labels)) > 1), size=7)
    else:
        top = panels.pop(0)
        top.plot(x) if x.shape[1] <= _MOST_INPUT_LINES else top.imshow(x.T, aspect="auto", cmap="Greys")
        top.set_ylabel("input")
        panels[-1].set_xlabel("step")
        panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes, (name, values) in zip(panels, history.items(), strict=True):
        units = np.unique(np.linspace(0, values.shape[1] - 1, _MOST_UNITS).round().astype(int))
        values = values[: len(tokens or values), units].T
        limit = np.quantile(np.abs(values), 0.98) or 1
        colours, ends = ("viridis", (0, 1)) if name in gates else ("RdBu_r", (-limit, limit))
        image = axes.imshow(values, colours, aspect="auto", origin="lower", interpolation="nearest", clim=ends)
        axes.set(ylabel=_named(name), yticks=[])
        figure.colorbar(image, ax=axes, pad=0.01, aspect=10)
    return figure


@house_style()
def plot_half_lives(by_layer: dict[str, np.ndarray], steps: int) -> Figure:
    figure = new_figure(6, 3.2)
    axes = figure.subplots()
    for layer, lives in by_layer.items():
        axes.plot(np.sort(lives).clip(_SHORTEST, steps), ".", label=layer)
    if any(lives.max() > steps for lives in by_layer.values()):
        axes.axhline(steps, color=BASELINE, linestyle=":", label="the whole sequence, or longer")
    axes.set(title="Steps until a unit has lost half of its state", xlabel="units, sorted", ylabel="half-life")
    axes.set(yscale="log", ylim=(0.8 * _SHORTEST, 1.5 * steps))
    axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axes.legend()
    return figure


@house_style()
def plot_saturation(by_layer: dict[str, dict[str, np.ndarray]], shut: float, opened: float) -> Figure:
    gates = list(next(iter(by_layer.values())))
    figure = new_figure(max(2.9 * len(gates), 5), 3.1)
    figure.suptitle("How often each unit's gates are saturated", x=0.01, ha="left")
    for axes, gate in zip(figure.subplots(1, len(gates), squeeze=False)[0], gates, strict=True):
        axes.plot([0, 1], [1, 0], color=BASELINE, linestyle=":", label="always shut or open")
        for layer, shares in by_layer.items():
            axes.scatter(*shares[gate], s=12, alpha=0.6, linewidths=0, label=layer)
        axes.set(title=_named(gate), xlabel=f"shut (under {shut})", ylabel=f"open (over {opened})", aspect="equal")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper right", fontsize=8)
    return figure


@house_style()
def plot_gradient(sizes: np.ndarray) -> Figure:
    """`sizes` is [sequences, lags], with NaN past the start of a sequence."""
    figure = new_figure(6, 3.2)
    axes = figure.subplots()
    quantiles = np.nanquantile(sizes, [0.1, 0.5, 0.9], axis=0)
    low, middle, high = np.where(quantiles > 0, quantiles, np.nan)  # a log scale has no place for 0
    axes.fill_between(range(len(middle)), low, high, color=MODEL, alpha=0.2, linewidth=0, label="8 sequences in 10")
    axes.plot(middle, color=MODEL, label="median")
    if quantiles.any():
        make_logarithmic(axes.yaxis)
    axes.set(title="The gradient from the last output to earlier inputs", xlabel="lag in steps", ylabel="size")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


@house_style()
def plot_forgetting(by_layer: dict[str, tuple[np.ndarray, np.ndarray, float, np.ndarray]]) -> Figure:
    """For each layer: each step's likeness, the share that it kept, their correlation, and each unit's own."""
    figure = new_figure(9, 3.6)
    figure.suptitle("Is the state kept when new input resembles it?", x=0.01, ha="left")
    steps, units = figure.subplots(1, 2)
    for layer, (likeness, kept, overall, by_unit) in by_layer.items():
        shown = np.random.default_rng(0).permutation(len(kept))[:_MOST_DOTS]
        steps.scatter(likeness[shown], kept[shown], s=8, alpha=0.4, linewidths=0, label=f"{layer}: r = {overall:+.2f}")
        units.hist(by_unit[np.isfinite(by_unit)], bins=30, range=(-1, 1), alpha=0.6)
    steps.set(title="A dot for each step", xlabel="correlation of new input with stored state")
    steps.set_ylabel("share kept, mean of all units")
    steps.legend(markerscale=2)
    units.yaxis.set_major_locator(MaxNLocator(integer=True))
    units.axvline(0, color=BASELINE, linestyle=":")
    units.set(title="Each unit on its own", xlabel="r: above 0, it keeps more when input agrees", ylabel="units")
    return figure
