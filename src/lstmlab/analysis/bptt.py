"""Backpropagation through time by hand: the error signals of the RNN and of the peephole LSTM, in NumPy.

Each function takes weights by name, inputs x [steps, inputs] and the right class at each step, and returns the summed
cross-entropy with its gradient for each weight. W acts on the input, U on the previous output and V on the present
output. `delta` is the loss's derivative by a unit's pre-activation. The `bptt` study checks all of this.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy import outer
from scipy.special import expit as sigmoid
from scipy.special import softmax

Arrays = dict[str, np.ndarray]


class Squasher(NamedTuple):
    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


TANH = Squasher(np.tanh, lambda a: 1 - np.tanh(a) ** 2)
G_1997 = Squasher(lambda a: 2 * np.tanh(a / 2), lambda a: 1 - np.tanh(a / 2) ** 2)
H_1997 = Squasher(lambda c: np.tanh(c / 2), lambda c: (1 - np.tanh(c / 2) ** 2) / 2)


def rnn(w: Arrays, x: np.ndarray, classes: np.ndarray) -> tuple[float, Arrays]:
    W, U, b = w["W_h"], w["U_h"], w["b_h"]
    h = np.zeros((len(x) + 1, len(b)))  # the spare last row is h[-1], the state before the first step
    for t in range(len(x)):
        h[t] = np.tanh(W @ x[t] + U @ h[t - 1] + b)

    loss, from_output, grad = read_out(w, h[:-1], classes)
    delta = np.zeros_like(b)
    for t in reversed(range(len(x))):
        delta = (1 - h[t] ** 2) * (from_output[t] + U.T @ delta)  # once more through U: it vanishes or explodes
        grad["W_h"] += outer(delta, x[t])
        grad["U_h"] += outer(delta, h[t - 1])
        grad["b_h"] += delta
    return loss, grad


def peephole_lstm(
    w: Arrays, x: np.ndarray, classes: np.ndarray, g: Squasher = TANH, hh: Squasher = TANH, truncated: bool = False
) -> tuple[float, Arrays]:
    """`g` squashes the cell's input and `hh` its state. A truncated error goes back along the cell state only."""
    steps = []
    h = c = np.zeros_like(w["b_z"])
    for x_t in x:
        s = SimpleNamespace(x=x_t, h_before=h, c_before=c)
        s.a = {q: w[f"W_{q}"] @ x_t + w[f"U_{q}"] @ h + w[f"b_{q}"] for q in "ifzo"}
        s.i = sigmoid(s.a["i"] + w["p_i"] * c)
        s.f = sigmoid(s.a["f"] + w["p_f"] * c)
        s.z = g.value(s.a["z"])
        s.c = c = s.f * c + s.i * s.z
        s.o = sigmoid(s.a["o"] + w["p_o"] * c)  # this peephole alone sees the new state
        s.h = h = s.o * hh.value(c)
        steps.append(s)

    loss, from_output, grad = read_out(w, np.stack([s.h for s in steps]), classes)
    full = 0.0 if truncated else 1.0
    delta = dict.fromkeys("ifzo", np.zeros_like(c))  # of the step after
    carousel = np.zeros_like(c)  # f * error_c of the step after: the one path with no weight on it
    for s, error_y in zip(reversed(steps), from_output[::-1], strict=True):
        error_h = error_y + full * sum(w[f"U_{q}"].T @ delta[q] for q in "ifzo")
        delta_o = s.o * (1 - s.o) * hh.value(s.c) * error_h
        peepholes = w["p_i"] * delta["i"] + w["p_f"] * delta["f"] + w["p_o"] * delta_o
        error_c = s.o * hh.slope(s.c) * error_h + carousel + full * peepholes
        delta = {
            "i": s.i * (1 - s.i) * s.z * error_c,
            "f": s.f * (1 - s.f) * s.c_before * error_c,
            "z": s.i * g.slope(s.a["z"]) * error_c,
            "o": delta_o,
        }
        carousel = s.f * error_c
        for q in "ifzo":
            grad[f"W_{q}"] += outer(delta[q], s.x)
            grad[f"U_{q}"] += outer(delta[q], s.h_before)
            grad[f"b_{q}"] += delta[q]
        grad["p_i"] += delta["i"] * s.c_before
        grad["p_f"] += delta["f"] * s.c_before
        grad["p_o"] += delta["o"] * s.c
    return loss, grad


def read_out(w: Arrays, h: np.ndarray, classes: np.ndarray) -> tuple[float, np.ndarray, Arrays]:
    """The loss, the error that each step's output sends to h, and a gradient in which only V's is filled in."""
    probability = softmax(h @ w["V"].T, axis=1)
    error = probability - np.eye(len(w["V"]))[classes]
    grad = {name: np.zeros_like(weight) for name, weight in w.items()} | {"V": error.T @ h}  # V needs no history
    return -np.log(probability[np.arange(len(h)), classes]).sum(), error @ w["V"], grad
