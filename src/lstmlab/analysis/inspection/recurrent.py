"""Inside a recurrent layer: what its units hold, for how long, and how far back its gradient reaches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from torch import Tensor

from lstmlab.analysis.inspection.capture import Sequences
from lstmlab.cells.contract import Values
from lstmlab.cells.lstm import SLSTM, Zoneout
from lstmlab.figures import BASELINE, MODEL, house_style, make_logarithmic, new_figure
from lstmlab.nn.recurrent import Recurrent, RecurrentState
from lstmlab.tasks.base import SequenceInfo

_SHUT, _OPEN = 0.1, 0.9  # a gate's saturation, as Karpathy et al. (2015) count it
_PROBED_STEPS = 128  # at which a derivative is taken, where no gate tells what is kept
_WEAK, _STRONG = 0.3, 0.8  # correlations: under a tenth, and about two thirds, of the variance explained
_STEADY = 0.01  # a gate that varies by less than this acts as a constant
_INVISIBLE = 0.05  # a gate that varies by less than this looks constant in its heat map
_FADED = 0.01  # of the gradient's peak: too little to learn from beside the nearer steps
_LONG = 10  # steps: a half-life above this takes a gate that stays well over 0.9

# What fits in a figure.
_MOST_UNITS, _MOST_INPUT_LINES, _MOST_TOKENS, _MOST_DOTS, _SHORTEST_HALF_LIFE = 64, 6, 110, 2000, 0.1
_MEANINGS = {"i": "input gate", "f": "forget gate", "o": "output gate", "r": "reset gate", "z": "update gate"}
_MEANINGS |= {"d": "depth gate", "c": "cell state", "h": "hidden state"}


@dataclass(frozen=True)
class Relation:
    """How the share of the state that is kept varies with new input's likeness to it. A row for each step."""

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
    tracking: Tensor  # [units, inputs]: the size of the correlation between a unit's state and each input
    relation: Relation | None  # None without a gate that forgets


@torch.no_grad()
def measure_memory(batch: Sequences) -> list[Memory]:
    """The measurements of each layer and direction."""
    layer, cell = batch.layer, batch.layer.cell
    values = layer.inspect(batch.x, batch.state, batch.lengths)  # each [layers, steps, batch, units]
    valid = torch.arange(len(batch.x))[:, None] < batch.lengths
    state = "c" if "c" in cell.states else cell.states[0]
    by_unit = [name for name in values if values[name].shape == values[state].shape]  # no matrix, no projection
    others = [name for name in by_unit if name not in (state, cell.states[0])]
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
                {name: own[name][:, longest] for name in (*gates, state, cell.states[0]) if name in by_unit},
                torch.where(share < 1, math.log(0.5) / share.double().log(), math.inf),
                {g: torch.stack([own[g][valid] < _SHUT, own[g][valid] > _OPEN]).float().mean(1) for g in gates},
                (_unit_length(own[state][valid]).T @ _unit_length(batch.x[valid])).abs().nan_to_num(),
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
    return (_unit_length(a) * _unit_length(b)).sum(0)


def _unit_length(columns: Tensor) -> Tensor:
    centred = columns.double() - columns.double().mean(0)
    return centred / centred.norm(dim=0)


def _kept_by_gate(batch: Sequences, values: Values) -> Tensor | None:
    """The share of its state that each unit keeps at each step, if a gate decides that."""
    cell = batch.layer.cell
    if isinstance(cell, SLSTM):  # its gates act on c and n alike, and what it remembers is c / n
        return 1 - values["i"] / values["n"]
    if isinstance(cell, Zoneout):  # a share of the state passes by the forget gate
        return cell.cell + (1 - cell.cell) * values["f"]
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
    width = layer.output_size // layer.directions
    error = torch.randn(batch, width, generator=torch.Generator().manual_seed(0))
    error = (error / error.norm(dim=1, keepdim=True)).to(output)
    (gradient,) = torch.autograd.grad(output[torch.arange(batch), last, :width], x, error)
    sizes = gradient.cpu().double().norm(dim=2)  # the squares of a vanished gradient would underflow in float32
    sizes = sizes if layer.batch_first else sizes.T
    step = last[:, None] - torch.arange(steps)
    return sizes.gather(1, step.clamp(min=0)).masked_fill(step < 0, torch.nan)


def units_table(memories: list[Memory]) -> pd.DataFrame:
    """A row for each unit of each layer."""
    tables = []
    for memory in memories:
        columns = {"unit": torch.arange(len(memory.half_lives)), "half_life": memory.half_lives}
        for gate, (shut, opened) in memory.saturation.items():
            columns |= {f"{gate}_shut": shut, f"{gate}_open": opened}
        if memory.relation:
            columns["keeps_what_agrees"] = memory.relation.by_unit
        tables.append(pd.DataFrame({"layer": memory.name} | {name: part.numpy() for name, part in columns.items()}))
    return pd.concat(tables)


@house_style()
def memory_figures(batch: Sequences, memories: list[Memory], info: SequenceInfo) -> dict[str, tuple[Figure, str]]:
    """Each figure by its name, with a caption from this layer's own numbers."""

    def by_layer(caption: Callable[[Memory], str]) -> str:
        return "\n".join(f"{m.name.capitalize()}. " * (len(memories) > 1) + caption(m) for m in memories)

    steps, row, gradient = len(batch.x), int(batch.lengths.argmax()), gradient_by_lag(*batch)
    inputs = info.inputs if len(info.inputs) == batch.layer.input_size else ()
    tokens = info.tokens[row][: min(steps, _MOST_TOKENS)] if info.tokens else ()
    figures = {}
    for memory in memories:
        name = f"gates {memory.name}".replace(" ", "_") if len(memories) > 1 else "gates"
        figures[name] = _plot_history(memory, batch.x[:, row], inputs, tokens), _history_caption(memory, inputs)
    figures["half_life"] = _plot_half_lives(memories, steps), by_layer(lambda m: _half_life_caption(m, steps))
    if memories[0].saturation:
        figures["saturation"] = _plot_saturation(memories), by_layer(_saturation_caption)
    figures["gradient_by_lag"] = plot_gradient(gradient.numpy()), _gradient_caption(gradient)
    if memories[0].relation:
        figures["forgetting"] = _plot_forgetting(memories), by_layer(_forgetting_caption)
    return figures


def _named(letter: str) -> str:
    return f"{_MEANINGS.get(letter, '')} {letter}".strip()


def _history_caption(memory: Memory, inputs: Sequence[str]) -> str:
    closeness, closest = memory.tracking.max(1)
    followers, state = closest[closeness > _STRONG], _named(memory.state)
    if len(followers):
        favourite = f", most often {inputs[int(followers.mode().values)]!r}" if inputs else ""
        caption = (
            f"In {len(followers)} of {len(closeness)} units the {state} rises and falls with one input{favourite} "
            f"(|r| over {_STRONG}). Any other row holds something that the present input alone does not tell."
        )
    else:
        caption = f"No unit's {state} simply follows one input (|r| is at most {closeness.max():.2f})."
    swings = {gate: float(memory.history[gate].std(0, correction=0).mean()) for gate in memory.saturation}
    if not swings:
        return f"{caption} The cell has no gates."
    gate = max(swings, key=swings.__getitem__)
    if swings[gate] < _INVISIBLE:
        return f"{caption} The gates are plain bands (about ±{swings[gate]:.2f}): here they act as fixed weights."
    return f"{caption} Of the gates, the {_named(gate)} changes most along a row, by about ±{swings[gate]:.2f}."


def _plot_history(memory: Memory, x: Tensor, inputs: Sequence[str], tokens: Sequence[str]) -> Figure:
    """A heat map of each gate and state, under the sequence's input `x` or, for symbols, above its tokens."""
    figure = new_figure(10, 1.5 + 1.25 * len(memory.history))
    heights = ([] if tokens else [0.7]) + [1] * len(memory.history)
    panels = list(figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0])
    panels[0].set_title(f"One sequence through {memory.name}. A row is a unit; the longest memories are at the top.")
    if tokens:
        labels = [token.replace("\n", "¶") for token in tokens]
        panels[-1].set_xticks(range(len(tokens)), labels, rotation=90 * (max(map(len, labels)) > 1), size=7)
    else:
        top = panels.pop(0)
        if x.shape[1] > _MOST_INPUT_LINES:
            top.imshow(x.T.numpy(), aspect="auto", cmap="Greys")
        elif (lines := top.plot(x.numpy())) and inputs:
            top.legend(lines, inputs, loc="upper center", ncols=len(lines), fontsize=7, borderaxespad=0)
        top.set_ylabel("input")
        panels[-1].set_xlabel("step")
        panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    order = memory.half_lives.argsort()
    units = order[torch.linspace(0, len(order) - 1, _MOST_UNITS).round().long().unique()]
    for axes, (name, history) in zip(panels, memory.history.items(), strict=True):
        values = history[: len(tokens or history), units].T.numpy()
        limit = np.quantile(np.abs(values), 0.98) or 1
        colours, ends = ("viridis", (0, 1)) if name in memory.saturation else ("RdBu_r", (-limit, limit))
        image = axes.imshow(values, colours, aspect="auto", origin="lower", interpolation="nearest", clim=ends)
        axes.set(ylabel=_named(name), yticks=[])
        figure.colorbar(image, ax=axes, pad=0.01, aspect=10)
    return figure


def _half_life_caption(memory: Memory, steps: int) -> str:
    lives = memory.half_lives
    median, longest = (f"over {steps}" if life > steps else f"{life:.3g}" for life in (lives.median(), lives.max()))
    caption = f"Half-life of {memory.state} in steps: median {median}, longest {longest}."
    if lasting := int((lives > _LONG).sum()):
        return f"{caption} It is over {_LONG} in {lasting} of {len(lives)} units, which are the long-term memory."
    return f"{caption} No unit's is over {_LONG}: on average, each soon replaces what it holds with newer input."


def _plot_half_lives(memories: list[Memory], steps: int) -> Figure:
    figure = new_figure(6, 3.2)
    axes = figure.subplots()
    for memory in memories:
        axes.plot(np.sort(memory.half_lives.numpy()).clip(_SHORTEST_HALF_LIFE, steps), ".", label=memory.name)
    if any(memory.half_lives.max() > steps for memory in memories):
        axes.axhline(steps, color=BASELINE, linestyle=":", label="the whole sequence, or longer")
    axes.set(title="Steps until a unit has lost half of its state", xlabel="units, sorted", ylabel="half-life")
    axes.set(yscale="log", ylim=(0.8 * _SHORTEST_HALF_LIFE, 1.5 * steps))
    axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axes.legend()
    return figure


def _saturation_caption(memory: Memory) -> str:
    shares = {gate: share.mean(1) for gate, share in memory.saturation.items()}
    listed = ", ".join(f"{gate} {shut:.0%} / {opened:.0%}" for gate, (shut, opened) in shares.items())
    saturated = torch.stack(list(shares.values())).sum(1).mean()
    kind = "switches (dots near the dotted line)" if saturated > 0.5 else "dials (dots near 0, 0), not as switches"
    return f"Gates shut / open: {listed}. Saturated {saturated:.0%} of the time, they work mostly as {kind}."


def _plot_saturation(memories: list[Memory]) -> Figure:
    gates = list(memories[0].saturation)
    figure = new_figure(max(2.9 * len(gates), 5), 3.1)
    figure.suptitle("How often each unit's gates are saturated", x=0.01, ha="left")
    for axes, gate in zip(figure.subplots(1, len(gates), squeeze=False)[0], gates, strict=True):
        axes.plot([0, 1], [1, 0], color=BASELINE, linestyle=":", label="always shut or open")
        for memory in memories:
            axes.scatter(*memory.saturation[gate].numpy(), s=12, alpha=0.6, linewidths=0, label=memory.name)
        axes.set(title=_named(gate), xlabel=f"shut (under {_SHUT})", ylabel=f"open (over {_OPEN})", aspect="equal")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper right", fontsize=8)
    return figure


def _gradient_caption(gradient: Tensor) -> str:
    typical = gradient.nanquantile(0.5, dim=0)
    if not typical.max() > 0:
        return "No gradient reaches the input from the last output."
    last = int((typical >= _FADED * typical.max()).nonzero().max())
    if last == len(typical) - 1:
        share = typical[-1] / typical.max()
        return (
            f"The gradient is still {share:.0%} of its peak at the longest lag, {last}: every step can be learnt from."
        )
    return (
        f"The gradient stays under {_FADED:.0%} of its peak beyond a lag of {last}: a small change to an older input "
        "hardly moves the last output."
    )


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


def _forgetting_caption(memory: Memory) -> str:
    if not memory.relation or math.isnan(r := memory.relation.overall):
        return "The share kept, or the likeness of new input to the state, does not vary."
    if abs(r) < _WEAK:
        return f"New input that resembles the state says little of how much is kept (r = {r:+.2f})."
    change = memory.relation.kept.std()
    caveat = f", though the share kept varies by only {change:.1g}" if change < _STEADY else ""
    return f"New input that resembles the state goes with keeping {'more' if r > 0 else 'less'} (r = {r:+.2f}){caveat}."


def _plot_forgetting(memories: list[Memory]) -> Figure:
    figure = new_figure(9, 3.6)
    figure.suptitle("Is the state kept when new input resembles it?", x=0.01, ha="left")
    steps, units = figure.subplots(1, 2)
    for name, relation in {memory.name: memory.relation for memory in memories if memory.relation}.items():
        shown = np.random.default_rng(0).permutation(len(relation.kept))[:_MOST_DOTS].tolist()
        label = f"{name}: r = {relation.overall:+.2f}"
        steps.scatter(relation.likeness[shown], relation.kept[shown], s=8, alpha=0.4, linewidths=0, label=label)
        units.hist(relation.by_unit[relation.by_unit.isfinite()].numpy(), bins=30, range=(-1, 1), alpha=0.6)
    steps.set(title="A dot for each step", xlabel="correlation of new input with stored state")
    steps.set_ylabel("share kept, mean of all units")
    steps.legend(markerscale=2)
    units.yaxis.set_major_locator(MaxNLocator(integer=True))
    units.axvline(0, color=BASELINE, linestyle=":")
    units.set(title="Each unit on its own", xlabel="r: above 0, it keeps more when input agrees", ylabel="units")
    return figure
