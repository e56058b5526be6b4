"""A network's answers beside their targets."""

import numpy as np
from matplotlib.figure import Figure

from lstmlab.figures import MODEL, TRUTH, house_style, new_figure


@house_style()
def plot_carriers(sentences: list[list[str]], units: list[int], state: np.ndarray, forget: np.ndarray) -> Figure:
    """Some units over two sentences of equal length. `state` and `forget` are [sentences, words, units]."""
    figure = new_figure(8, 1.3 + 1.1 * (len(units) + 1))
    *rows, last = figure.subplots(len(units) + 1, sharex=True)
    for number, (sentence, colour) in enumerate(zip(sentences, (TRUTH, MODEL), strict=True)):
        style = {"color": colour, "marker": "o", "markersize": 3}
        for place, axes in enumerate(rows):
            axes.plot(state[number, :, place], **style)
            axes.set_ylabel(f"state of\nunit {units[place]}")
        last.plot(forget[number, :, 0], label=f"{' '.join(sentence[:2])} ...", **style)
    last.set(ylabel=f"forget gate\nof unit {units[0]}", ylim=(-0.05, 1.05))
    labels = [" / ".join(dict.fromkeys(words)) for words in zip(*sentences, strict=True)]
    last.set_xticks(range(len(labels)), labels, rotation=45, horizontalalignment="right", rotation_mode="anchor")
    figure.legend(loc="outside upper right", ncols=2)
    return figure
