"""Records what the layers of any model receive, while the model scores its own held-out data."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import torch
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

from lstmlab.nn.recurrent import Recurrent, RecurrentState
from lstmlab.tasks.base import SequenceInfo, Task
from lstmlab.training.console import without_chatter

# Enough for steady figures, and little enough for seconds and some hundred megabytes.
_MOST_STEPS, _MOST_SEQUENCES, _MOST_STATE_VALUES = 1000, 64, 4_000_000
_MOST_IMAGES, _MOST_PIXEL_VALUES = 2000, 20_000_000


class _Call(NamedTuple):
    """What a recurrent module returned, and the arguments that it was called with."""

    result: Any
    input: Any
    hx: Any = None
    lengths: Any = None


class Sequences(NamedTuple):
    """A layer that takes batches steps first, and one such batch."""

    layer: Recurrent
    x: Tensor
    state: RecurrentState | None
    lengths: Tensor


def _sequences_of(module: Any, calls: list[_Call], lengths: Any) -> Sequences:
    """The first call, joined with those that go on from its final state, and cut to a size that is quick to study."""
    is_cell = isinstance(module, nn.RNNCellBase)
    first, state = calls[0].input, calls[0].hx
    lengths = calls[0].lengths if lengths is None else lengths
    chain = calls[:1]
    for call in calls[1:] if lengths is None and isinstance(first, Tensor) else ():
        final = chain[-1].result if is_cell else chain[-1].result[1]
        if list(map(id, tree_leaves(call.hx))) == list(map(id, tree_leaves(final))):
            chain.append(call)
    pieces = [call.input[None] if is_cell else call.input for call in chain]
    if is_cell:
        module, state = _as_layer(module), tree_map_only(Tensor, lambda part: part[None], state)

    if isinstance(first, PackedSequence):
        x, lengths = pad_packed_sequence(first)
    elif pieces[0].dim() == 2:
        x, state = torch.cat(pieces)[:, None], tree_map_only(Tensor, lambda part: part[:, None], state)
    else:
        x = torch.cat(pieces, 1).transpose(0, 1) if module.batch_first else torch.cat(pieces)
    return _cut(_steps_first(module), x[:_MOST_STEPS], state, lengths)


def _cut(layer: Recurrent, x: Tensor, state: RecurrentState | None, lengths: Any) -> Sequences:
    lengths = torch.full((x.shape[1],), len(x)) if lengths is None else torch.as_tensor(lengths).clamp(max=len(x))
    largest = max(layer.hidden_size, *map(math.prod, layer.state_shapes.values()))
    affordable = _MOST_STATE_VALUES // (len(x) * largest * len(layer.layers))
    rows = lengths.nonzero()[: min(max(affordable, 1), _MOST_SEQUENCES), 0]
    state = tree_map_only(Tensor, lambda part: part[:, rows], state)
    return Sequences(layer, x[: int(lengths[rows].max()), rows], state, lengths[rows])


def _as_layer(cell: nn.RNNCellBase) -> nn.RNNBase:
    sizes: dict[str, Any] = {"input_size": cell.input_size, "hidden_size": cell.hidden_size, "bias": cell.bias}
    if isinstance(cell, nn.RNNCell):
        layer: nn.RNNBase = nn.RNN(nonlinearity=cell.nonlinearity, **sizes)
    else:
        layer = nn.LSTM(**sizes) if isinstance(cell, nn.LSTMCell) else nn.GRU(**sizes)
    layer.load_state_dict({f"{name}_l0": weight for name, weight in cell.state_dict().items()}, assign=True)
    return layer


def _steps_first(module: Any) -> Recurrent:
    """A time-major copy on the reference loop: for one batch, compiling a kernel would take longer than it saves."""
    layer = copy(module) if isinstance(module, Recurrent) else Recurrent.from_torch(module)
    layer.batch_first, layer.backend = False, "reference"
    return layer


@dataclass
class Captured:
    """The inputs of a model's recurrent layers and of its convolutional network."""

    sequences: dict[str, Sequences] = field(default_factory=dict)  # by the layer's name
    info: dict[str, SequenceInfo] = field(default_factory=dict)
    network: nn.Module | None = None  # the outermost module that takes the images
    images: list[Tensor] = field(default_factory=list)


class _Enough(Exception):
    """Stops the scoring once enough images are recorded."""


def is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, Recurrent | nn.RNNBase | nn.RNNCellBase)


def has_kernels(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv2d) for part in module.modules())


def capture(model: LightningModule, data: LightningDataModule | None) -> Captured:
    """Records one batch for each recurrent layer, and some hundreds of images for a convolutional network."""
    caught = Captured()
    calls: dict[nn.Module, list[_Call]] = {module: [] for module in model.modules() if is_recurrent(module)}

    def note_call(module: nn.Module, args: tuple, kwargs: dict, result: Any) -> None:
        calls[module].append(_Call(result, *args, **kwargs))

    def note_images(module: nn.Module, args: tuple) -> None:
        if args and isinstance(args[0], Tensor) and args[0].dim() == 4 and caught.network in (None, module):
            images = caught.images
            if sum(map(len, images)) >= _MOST_IMAGES or sum(map(torch.numel, images)) > _MOST_PIXEL_VALUES:
                raise _Enough
            caught.network = module
            images.append(args[0].detach())

    with ExitStack() as hooks, suppress(_Enough):
        for module in model.modules():
            if module in calls:
                hooks.enter_context(module.register_forward_hook(note_call, with_kwargs=True))
            elif has_kernels(module):
                hooks.enter_context(module.register_forward_pre_hook(note_images))
        _score(model, data, batches=1 if calls else 1.0)
        if calls and not any(calls.values()) and isinstance(model, Task):  # it may leave the scoring to its report
            with _unlogged():
                _trainer(batches=1).predict(model, datamodule=data, return_predictions=False)
    for name, module in model.named_modules():
        if calls.get(module):
            has_info = isinstance(model, Task) and data is not None and is_overridden("test_dataloader", data)
            with torch.no_grad():
                info = caught.info[name] = cast(Task, model).sequence_info(data, module) if has_info else SequenceInfo()
            caught.sequences[name] = _sequences_of(module, calls[module], info.lengths)
    return caught


@contextmanager
def _unlogged() -> Iterator[None]:
    with without_chatter(), torch.no_grad():
        warnings.filterwarnings("ignore", message=".*self.log")
        yield


def _trainer(batches: float) -> Trainer:
    options: dict[str, Any] = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
    options |= {f"limit_{stage}_batches": batches for stage in ("val", "test", "predict")}
    return Trainer(accelerator="cpu", inference_mode=False, **options)


@_unlogged()
def _score(model: LightningModule, data: LightningDataModule | None, batches: float) -> None:
    """Runs the model on test data, or failing that on validation data, or on a training batch."""
    trainer = _trainer(batches)
    for run, stage, step in ((trainer.test, "test", "test_step"), (trainer.validate, "val", "validation_step")):
        if is_overridden(step, model) and any(is_overridden(f"{stage}_dataloader", part) for part in (model, data)):
            run(model, datamodule=data, verbose=False)
            return
    if data is None:
        model.prepare_data()
        model.setup("fit")
    model.training_step(next(iter((data or model).train_dataloader())), 0)
