"""Inside a recurrent layer. Arguments named `by_layer` map a layer's name to its arrays."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from lstmlab.figures import BASELINE, MODEL, house_style, make_logarithmic, new_figure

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
