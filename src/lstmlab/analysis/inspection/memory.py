"""What the units of a recurrent layer hold, and for how long."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lstmlab.analysis.inspection.sequences import Sequences
from lstmlab.cells.contract import Values
from lstmlab.cells.lstm import SLSTM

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
