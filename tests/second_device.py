"""A second device that computes on the CPU and is as strict as CUDA: no mixing of devices, no numpy, no CPU generator.

Registering a device cannot be undone, so `on_second_device` is for a process of its own.
"""

import warnings
from functools import partial
from unittest import mock

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "second"
aten = torch.ops.aten
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}


class DeviceTensor(torch.Tensor):
    """Reports the second device, and keeps its numbers in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=f"{NAME}:0", **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run_operation(operation, args, kwargs or {})

    def numpy(self, **_):
        raise TypeError(f"can't convert a {NAME} tensor to numpy")

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __reduce_ex__(self, protocol):
        return self.host.detach().__reduce_ex__(protocol)


class Dispatch(TorchDispatchMode):
    """Also catches the operations that make a tensor on the device from none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run_operation(operation, args, kwargs or {})


def check_same_device(operation, args, kwargs, tensors):
    """CUDA takes from the CPU only single numbers, the indices of an indexing, and either side of a copy."""
    if operation in INDEXING:
        tensors = [args[0], *args[2:3]]
    strays = [
        t for t in tensors if not isinstance(t, DeviceTensor) and (t.dim() or (operation in INDEXING and t is args[0]))
    ]
    if strays and operation is not aten.copy_.default:
        raise RuntimeError(f"{operation} expected all tensors to be on the same device")


def run_operation(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    wrappers = {id(tensor.host): tensor for tensor in tensors if isinstance(tensor, DeviceTensor)}
    if wrappers:
        check_same_device(operation, args, kwargs, tensors)
    target = kwargs.get("device")
    stays = bool(wrappers) if target is None else target.type == NAME
    if operation is aten.copy_.default:
        stays = isinstance(args[0], DeviceTensor)
    if not (wrappers or stays):
        return operation(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} got a CPU generator")
    on_host = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, kwargs))
    with torch.no_grad():
        result = operation(*on_host[0], **on_host[1] | ({"device": torch.device("cpu")} if target else {}))

    def wrapped(value):
        if not (stays and isinstance(value, torch.Tensor)):
            return value
        return wrappers[id(value)] if operation._schema.is_mutable and id(value) in wrappers else DeviceTensor(value)

    return tree_map(wrapped, result)


class Accelerator(pl.accelerators.CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_on(device, **arguments):
    ours = {"accelerator": Accelerator(), "strategy": SingleDeviceStrategy(device), "inference_mode": False}
    return pl.Trainer(**arguments | ours | {"precision": "32-true"})


def on_second_device():
    """From now on every run in this process keeps its model and its data on the device."""
    from lstmlab.data import base
    from lstmlab.training.experiment import Experiment

    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    warnings.filterwarnings("ignore", ".*reference loop")
    base.has_room = lambda device, size: True
    new_trainer = Experiment.new_trainer

    def new_trainer_on_device(*arguments):
        with mock.patch("lstmlab.training.experiment.Trainer", partial(trainer_on, torch.device(NAME, 0))):
            return new_trainer(*arguments)

    Experiment.new_trainer = new_trainer_on_device
    Dispatch().__enter__()
