"""torch's LSTM, GRU and RNN with the fused kernels in their forward pass, and `accelerate`, which swaps them in.

They are subclasses that change nothing else, so arguments, parameters, initial values and state_dicts are torch's.
Wherever the kernels do not apply, as on CUDA, torch's own forward pass runs.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn, sigmoid, tanh
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from lstmlab.cells.contract import Cell, State, Values, Weights
from lstmlab.errors import UserError
from lstmlab.nn.compiler.scan import Backend, chosen, scan
from lstmlab.nn.compiler.step import BY_ID, Step
from lstmlab.nn.internals import attributes, under_a_transform
from lstmlab.nn.recurrent import active_steps, packed_like

FEW_ROWS = 4  # steps times sequences; with fewer, torch's GRU and RNN are done before our weights are packed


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
BY_ID.update({id(step.cell): step.cell for step in STEPS.values()})


class _Fused(nn.RNNBase):
    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        backend = "auto" if torch.compiler.is_compiling() else chosen("auto")
        given = [] if hx is None else [hx] if isinstance(hx, Tensor) else list(hx)
        if backend == "reference" or not self._fusable(input, given):
            return super().forward(input, hx)
        if isinstance(input, PackedSequence):
            x, lengths = pad_packed_sequence(input)
            output, state = self._run(x, given, {"active": active_steps(x, lengths).float()}, input, backend)
            output = packed_like(input, output)
        elif input.dim() == 2:
            output, state = self._run(input[:, None], [state[:, None] for state in given], {}, None, backend)
            output, state = output[:, 0], tuple(each[:, 0] for each in state)
        else:
            output, state = self._run(input.transpose(0, 1) if self.batch_first else input, given, {}, None, backend)
            output = output.transpose(0, 1) if self.batch_first else output
        return output, state if self.mode == "LSTM" else state[0]

    def _run(
        self, x: Tensor, given: list[Tensor], padding: Values, packing: PackedSequence | None, backend: Backend
    ) -> tuple[Any, tuple[Tensor, ...]]:
        """Every layer over x, which is [steps, batch, features]."""
        step, suffixes = STEPS[self.mode, self.proj_size > 0], ("", "_reverse") if self.bidirectional else ("",)
        zeros = [] if given else [x.new_zeros(x.shape[1], width) for width in self._state_widths()]
        finals: list[Sequence[Tensor]] = []
        for depth in range(self.num_layers):
            if depth and self.dropout and self.training:
                x = _dropped_out(x, self.dropout, packing)
            outputs = []
            for suffix in suffixes:
                weights, initial = self._weights(f"_l{depth}{suffix}"), zeros or [state[len(finals)] for state in given]
                (output,), final = scan(step, weights, {"x": x} | padding, initial, bool(suffix), backend)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, dim=2) if self.bidirectional else outputs[0]
        return x, tuple(map(torch.stack, zip(*finals, strict=True)))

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

    def _fusable(self, input: Any, given: list[Tensor]) -> bool:
        """False also for a mistaken call, so that it gets torch's own error."""
        packed = isinstance(input, PackedSequence)
        x, weight = input.data if packed else input, next(self.parameters(), None)
        types = (torch.float32, torch.bfloat16) if torch.is_autocast_enabled("cpu") else (torch.float32,)
        if not all(isinstance(t, Tensor) and t.is_cpu and t.dtype in types for t in (x, *given)):
            return False
        if weight is None or not weight.is_cpu or weight.dtype != torch.float32:
            return False
        if x.dim() not in (2, 3) or x.shape[-1] != self.input_size or x.numel() == 0:
            return False
        if self.mode != "LSTM" and x.numel() < FEW_ROWS * self.input_size:
            return False
        batch = (
            [int(input.batch_sizes[0])] if packed else [x.shape[0 if self.batch_first else 1]] if x.dim() == 3 else []
        )
        shapes = [(self.num_layers * (1 + self.bidirectional), *batch, width) for width in self._state_widths()]
        if given and [state.shape for state in given] != shapes:
            return False
        return not (torch.compiler.is_exporting() or torch.jit.is_tracing() or under_a_transform())


def _dropped_out(x: Tensor, share: float, packing: PackedSequence | None) -> Tensor:
    """With the very mask that torch would draw."""
    if packing is None:
        return nn.functional.dropout(x, share)
    data = nn.functional.dropout(packed_like(packing, x).data, share)
    return pad_packed_sequence(PackedSequence(data, *packing[1:]))[0]


class LSTM(_Fused, nn.LSTM):
    """torch.nn.LSTM, faster on the CPU."""


class GRU(_Fused, nn.GRU):
    """torch.nn.GRU, faster on the CPU."""


class RNN(_Fused, nn.RNN):
    """torch.nn.RNN, faster on the CPU."""


REPLACEMENTS: dict[type, type] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}


def accelerate[Model: nn.Module](model: Model) -> Model:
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
