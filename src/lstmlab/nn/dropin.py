"""torch's LSTM, GRU and RNN with the fused kernels in their forward pass, and `accelerate`, which swaps them in.

They are subclasses that change nothing else, so arguments, parameters, initial values and state_dicts are torch's.
Wherever the kernels do not apply, as on CUDA, torch's own forward pass runs.
"""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn, sigmoid, tanh
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from lstmlab.cells.contract import Cell, State, Values, Weights
from lstmlab.errors import UserError
from lstmlab.nn.compiler.scan import chosen, scan
from lstmlab.nn.compiler.step import Step
from lstmlab.nn.internals import attributes, being_exported, under_a_transform
from lstmlab.nn.recurrent import active_steps, packed_like

Model = TypeVar("Model", bound=nn.Module)


def _gates(w: Weights, x: Tensor, h: Tensor) -> Tensor:
    return w._affine((x, h), (w["weight_ih"], w["weight_hh"]), w["bias"], True)


@dataclass(frozen=True)
class TorchLSTM(Cell):
    """The step of torch.nn.LSTM, on that module's weights."""

    projected: bool

    states = ("h", "c")

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        i, f, z, o = _gates(w, x, s.h).chunk(4, 1)
        c = sigmoid(f) * s.c + sigmoid(i) * tanh(z)
        h = sigmoid(o) * tanh(c)
        return {"h": nn.functional.linear(h, w["weight_hr"]) if self.projected else h, "c": c}


class TorchGRU(Cell):
    """The step of torch.nn.GRU, on that module's weights."""

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        r_x, z_x, n_x = nn.functional.linear(x, w["weight_ih"], w["bias_ih"]).chunk(3, 1)
        r_h, z_h, n_h = nn.functional.linear(s.h, w["weight_hh"], w["bias_hh"]).chunk(3, 1)
        r, z = sigmoid(r_x + r_h), sigmoid(z_x + z_h)
        return {"h": z * s.h + (1 - z) * tanh(n_x + r * n_h)}


@dataclass(frozen=True)
class TorchRNN(Cell):
    """The step of torch.nn.RNN, on that module's weights."""

    activation: Callable[[Tensor], Tensor]

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        return {"h": self.activation(_gates(w, x, s.h))}


# By torch's `mode`, and whether there is a projection.
STEPS = {
    ("LSTM", False): Step(TorchLSTM(projected=False), ("h",)),
    ("LSTM", True): Step(TorchLSTM(projected=True), ("h",)),
    ("GRU", False): Step(TorchGRU(), ("h",)),
    ("RNN_TANH", False): Step(TorchRNN(torch.tanh), ("h",)),
    ("RNN_RELU", False): Step(TorchRNN(torch.relu), ("h",)),
}


class _Fused(nn.RNNBase):
    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        backend = "auto" if torch.compiler.is_compiling() else chosen("auto")
        layers = [
            self._weights(f"_l{depth}{suffix}") for depth in range(self.num_layers) for suffix in self._suffixes()
        ]
        if backend == "reference" or not self._fusable(input, hx, layers[0]["weight_ih"]):
            return super().forward(input, hx)
        packed, active = isinstance(input, PackedSequence), {}
        if packed:
            x, lengths = pad_packed_sequence(input)
            active["active"] = active_steps(x, lengths).float()
        else:
            x = input.unsqueeze(1) if input.dim() == 2 else input.transpose(0, 1) if self.batch_first else input
        unbatched = not packed and input.dim() == 2
        shapes = [(len(layers), *[x.shape[1]] * (not unbatched), width) for width in self._state_widths()]
        given = [x.new_zeros(shape) for shape in shapes] if hx is None else [hx] if isinstance(hx, Tensor) else hx
        if [state.shape for state in given] != shapes:
            return super().forward(input, hx)  # which raises torch's own error
        initial = list(zip(*[state.split(1) if unbatched else state.unbind() for state in given], strict=True))
        step, directions, finals = STEPS[self.mode, self.proj_size > 0], 1 + self.bidirectional, []
        for depth in range(self.num_layers):
            if depth and self.dropout and self.training:
                x = self._dropped_out(x, input)
            outputs = []
            for index in range(depth * directions, (depth + 1) * directions):
                reverse = index % directions == 1
                (output,), final = scan(step, layers[index], {"x": x} | active, initial[index], reverse, backend)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, dim=2) if self.bidirectional else outputs[0]
        state = tuple([(torch.cat if unbatched else torch.stack)(states) for states in zip(*finals, strict=True)])
        output = (
            packed_like(input, x)
            if packed
            else x.squeeze(1)
            if unbatched
            else x.transpose(0, 1)
            if self.batch_first
            else x
        )
        return output, state if self.mode == "LSTM" else state[0]

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets torch's own class, on the same parameters."""
        plain = copy.copy(self)
        plain.__class__ = next(theirs for theirs, ours in REPLACEMENTS.items() if isinstance(self, ours))
        return plain

    def _suffixes(self) -> Sequence[str]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _state_widths(self) -> list[int]:
        return [self.proj_size or self.hidden_size, *[self.hidden_size] * (self.mode == "LSTM")]

    def _weights(self, suffix: str) -> Values:
        """They are read by name at each call, as weight_norm, pruning and weight dropout require."""
        names = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * self.bias, *["weight_hr"] * (self.proj_size > 0)]
        weights = dict(zip(names, attributes(self, [name + suffix for name in names]).values(), strict=True))
        if not self.bias:
            weights |= dict.fromkeys(["bias_ih", "bias_hh"], weights["weight_ih"].new_zeros(len(weights["weight_ih"])))
        if self.mode != "GRU":
            weights["bias"] = weights.pop("bias_ih") + weights.pop("bias_hh")
        return weights

    def _fusable(self, input: Any, hx: Any, weight: Tensor) -> bool:
        """False also for a mistaken call, so that it gets torch's own error."""
        x = input.data if isinstance(input, PackedSequence) else input
        states = [] if hx is None else [hx] if isinstance(hx, Tensor) else hx
        types = (torch.float32, torch.bfloat16) if torch.is_autocast_enabled("cpu") else (torch.float32,)
        return (
            not (being_exported() or torch.jit.is_tracing() or under_a_transform())
            and all(isinstance(tensor, Tensor) and tensor.is_cpu and tensor.dtype in types for tensor in (x, *states))
            and (weight.is_cpu and weight.dtype == torch.float32)
            and (x.dim() in (2, 3) and x.shape[-1] == self.input_size and x.numel() > 0)
        )

    def _dropped_out(self, x: Tensor, input: Any) -> Tensor:
        """With the very mask that torch would draw."""
        if not isinstance(input, PackedSequence):
            return nn.functional.dropout(x, self.dropout)
        packed = packed_like(input, x)
        return pad_packed_sequence(PackedSequence(nn.functional.dropout(packed.data, self.dropout), *packed[1:]))[0]


class LSTM(_Fused, nn.LSTM):  # type: ignore[misc]
    """torch.nn.LSTM, faster on the CPU."""


class GRU(_Fused, nn.GRU):  # type: ignore[misc]
    """torch.nn.GRU, faster on the CPU."""


class RNN(_Fused, nn.RNN):  # type: ignore[misc]
    """torch.nn.RNN, faster on the CPU."""


REPLACEMENTS: dict[type, type] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}


def accelerate(model: Model) -> Model:
    """Makes every torch.nn.LSTM, GRU and RNN in the model run the fused kernels, and returns the model.

    Only the class of those modules changes. Parameters, hooks, state_dicts and optimisers stay as they are.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}. Pass the network inside it.")
    recurrent = [module for module in model.modules() if isinstance(module, nn.RNNBase)]
    for module in recurrent:
        kind = parametrize.type_before_parametrizations(module)
        if kind in REPLACEMENTS and parametrize.is_parametrized(module):  # it has a class of its own, derived from that
            own = {name: value for name, value in vars(type(module)).items() if name not in ("__dict__", "__weakref__")}
            module.__class__ = type(type(module).__name__, (REPLACEMENTS[kind],), own)
        elif kind in REPLACEMENTS:
            module.__class__ = REPLACEMENTS[kind]
        elif not isinstance(module, _Fused):
            warnings.warn(
                f"{kind.__name__} is left as it is. Derive it from lstmlab.nn.LSTM, GRU or RNN.", stacklevel=2
            )
    if not recurrent:
        warnings.warn(f"{type(model).__name__} holds no torch.nn.LSTM, GRU or RNN to accelerate.", stacklevel=2)
    return model
