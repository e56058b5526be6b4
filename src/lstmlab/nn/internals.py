"""Every private name of torch that lstmlab.nn uses. None has a public equal; check each when torch is upgraded."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

TWISTER_WORDS = 624


class DispatchMode(TorchDispatchMode):
    """Sees every ATen operation, those of the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes a second


class Movable(nn.Module):
    """A module that is told when `to`, `to_empty` or the like has replaced its buffers."""

    def moved(self, before: dict[str, Tensor]) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable, recurse: bool = True) -> Any:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        self.moved(before)
        return self


def attributes(module: nn.Module, names: Iterable[str]) -> dict[str, Any]:
    """As getattr for each name, which takes ten times as long to find a parameter."""
    parameters = module._parameters
    return {name: parameters[name] if name in parameters else getattr(module, name) for name in names}


def has_pre_hooks(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks)


def twister_of(state: Tensor) -> tuple[Tensor, int]:
    """From `torch.get_rng_state()`, the Mersenne Twister's block of words and how many of them are spent."""
    return state.view(torch.int64)[3 : 3 + TWISTER_WORDS].int(), TWISTER_WORDS + 1 - int(state.view(torch.int32)[2])


def set_twister(state: Tensor, words: Tensor, spent: int) -> None:
    fields = state.view(torch.int64)
    state.view(torch.int32)[2], fields[2] = TWISTER_WORDS + 1 - spent, spent
    fields[3 : 3 + TWISTER_WORDS] = words.long() & 0xFFFFFFFF
    torch.set_rng_state(state)


def under_a_transform() -> bool:
    """Whether torch.func or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def under_a_dispatch_mode() -> bool:
    """Whether something such as make_fx watches torch's operations, and so would miss a call of plain machine code."""
    return torch._C._len_torch_dispatch_stack() > 0


def is_symbolic_zero(gradient: Tensor) -> bool:
    """The gradient of `sgn` is a tensor of zeros that has no memory behind it."""
    return gradient._is_zerotensor()


def is_batched(gradient: Tensor) -> bool:
    """As with `is_grads_batched=True`, when a tensor stands for several."""
    return not torch._C._has_storage(gradient)


def was_changed_in_place(tensor: Tensor) -> bool:
    return tensor._version > 0


def loop_operator(body: Callable, carried: Sequence[Tensor], each: Sequence[Tensor], fixed: Sequence[Tensor]) -> Any:
    """The operator that becomes ONNX's Scan. It gives the carried values at the end, then the stacked outputs."""
    from torch._higher_order_ops.scan import scan_op  # imports torch's compiler; the wrapper `scan` would run it too

    def distinct(*tensors: Tensor) -> list[Tensor]:
        return [tensor.clone() for tensor in body(*tensors)]  # the operator allows no two to be one tensor

    initial, rows = [tensor.detach().clone() for tensor in carried], [tensor.detach() for tensor in each]
    return scan_op(distinct, initial, rows, tuple(tensor.detach() for tensor in fixed))


def native_library() -> ctypes.CDLL:
    """Resolves the symbols of torch's native code, and of the OpenMP runtime that it loaded."""
    return ctypes.CDLL(torch._C.__file__)
