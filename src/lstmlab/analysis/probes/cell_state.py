"""What the cell state of a trained `SequenceNetwork` does on the test split."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from lstmlab.analysis.probes import Probe
from lstmlab.data.grammars import NOUNS, VERBS
from lstmlab.errors import UserError
from lstmlab.figures import MODEL, TRUTH, house_style, new_figure
from lstmlab.networks.sequence import SequenceNetwork
from lstmlab.tasks.base import Report
from lstmlab.training.loading import Run

_STREAMS = 32  # enough for a smooth mean; every state of every step is held in memory
_EXAMPLE = "the {} near the dog that the children find , {} old . the {} behind the books ,"


class StateGrowth(Probe):
    """The largest cell state at each step. `state/growth` is its last value over that after a tenth of the steps."""

    @torch.no_grad()
    def measure(self, run: Run) -> Report:
        net, (x, _, loss_mask, _) = _network_and_batch(run)
        x = x[:_STREAMS, : int(loss_mask.sum(1).min())]  # no padding
        sizes = net.recurrent.inspect(net.encode(x))["c"].abs().amax((0, 3)).mean(0)
        scores = {"state/last": float(sizes[-1]), "state/growth": float(sizes[-1] / sizes[len(sizes) // 10])}
        return Report(scores, tables={"state": pd.DataFrame({"step": range(len(sizes)), "largest_state": sizes})})


@dataclass(frozen=True)
class NumberUnits(Probe):
    """Finds the `count` units whose state best follows the subject's number through the clauses of `Agreement`.

    They are picked on the validation split. On the test split they are then silenced, held at their mean state, and
    so in turn are as many of the other units, at random.
    """

    count: int = 3

    @torch.no_grad()
    def measure(self, run: Run) -> Report:
        net, (x, y, _, accuracy_mask) = _network_and_batch(run)
        words = run.facts["inputs"]
        _, (known, _, present, _) = _network_and_batch(run, "val")
        values = {name: value[0] for name, value in net.recurrent.inspect(net.encode(known)).items()}
        is_subject, in_clause, plural = _parse(known, present, words)
        fit = torch.corrcoef(torch.cat([plural[in_clause][None].float(), values["c"][in_clause].T]))[0, 1:].abs()
        ranked = fit.nan_to_num().argsort(descending=True)
        carriers, others = ranked[: self.count], ranked[self.count :]
        means = tuple(values[name].mean((0, 1)) for name in net.recurrent.cell.states)

        def accuracy(silenced: Tensor) -> float:
            return float((_answers_without(net, x, silenced, means) == y)[accuracy_mask].float().mean())

        best = int(ranked[0])
        # From one verb to the next subject the old number is of no more use, and may be dropped at any word.
        between = _between_sentences(is_subject, in_clause)
        scores = {
            "units/correlation": float(fit[best]),
            "units/accuracy_without": accuracy(carriers),
            "units/accuracy_without_others": accuracy(others[torch.randperm(len(others))[: self.count]]),
            "units/kept_in_clause": _kept(values["f"][..., best], in_clause),
            "units/kept_between": _kept(values["f"][..., best], between),
        }
        return Report(scores, figures={"units": self._figure(net, words, carriers)})

    @staticmethod
    def _figure(net: SequenceNetwork, words: list[str], units: Tensor) -> Figure:
        sentences = [_EXAMPLE.format(NOUNS[0][n], VERBS[n], NOUNS[1][1 - n]).split() for n in (0, 1)]
        x = torch.tensor([[words.index(word) for word in sentence] for sentence in sentences])
        values = net.recurrent.inspect(net.encode(x))
        state, forget = (values[name][0][..., units].numpy() for name in "cf")
        return _plot_units(sentences, units.tolist(), state, forget)


def _network_and_batch(run: Run, split: str = "test") -> tuple[SequenceNetwork, tuple[Tensor, ...]]:
    net = getattr(getattr(run, "model", None), "net", None)
    if not isinstance(net, SequenceNetwork) or "c" not in net.recurrent.cell.states:
        raise UserError("This probe needs an experiment that trains a SequenceNetwork whose cell has a state c.")
    samples = getattr(run.data().splits, split)  # type: ignore[attr-defined]
    return net, samples[torch.arange(len(samples))]


def _parse(x: Tensor, present: Tensor, words: list[str]) -> tuple[Tensor, Tensor, Tensor]:
    """For each word: is it a subject, does it lie between one and its verb, and is that subject plural."""
    is_subject = torch.zeros_like(x, dtype=torch.bool)
    is_subject[:, 1], is_subject[:, 2:] = True, x[:, :-2] == words.index(".")
    is_subject &= present  # padding follows a full stop too
    is_verb = torch.isin(x, torch.tensor([words.index(verb) for verb in VERBS]))
    in_clause = (is_subject.cumsum(1) > is_verb.cumsum(1)) & ~is_subject
    latest_subject = (is_subject * torch.arange(x.shape[1])).cummax(1).values
    plural = torch.isin(x.gather(1, latest_subject), torch.tensor([words.index(noun) for _, noun in NOUNS]))
    return is_subject, in_clause, plural


def _between_sentences(is_subject: Tensor, in_clause: Tensor) -> Tensor:
    """The words from a verb up to and including the next subject."""
    subjects_to_come = is_subject.flip(1).cumsum(1).flip(1)
    return ~in_clause & (subjects_to_come > 0) & (torch.arange(is_subject.shape[1]) > 1)


def _kept(forget: Tensor, spans: Tensor) -> float:
    """The share of the state that the forget gate lets through a whole span, in the geometric mean over spans."""
    starts = spans[:, 1:] & ~spans[:, :-1]
    return float((forget[spans].log().sum() / starts.sum()).exp())


def _answers_without(net: SequenceNetwork, x: Tensor, units: Tensor, means: tuple[Tensor, ...]) -> Tensor:
    silenced = torch.zeros(net.recurrent.hidden_size, dtype=torch.bool).index_fill(0, units, True)
    state, outputs = None, []
    for word in net.encode(x).unbind(1):
        _, free = net.recurrent.step(word, state)
        state = tuple(torch.where(silenced, mean, part) for mean, part in zip(means, free, strict=True))
        outputs.append(state[0][-1])
    return net.head(torch.stack(outputs, 1)).argmax(2)


@house_style()
def _plot_units(sentences: list[list[str]], units: list[int], state: np.ndarray, forget: np.ndarray) -> Figure:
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
