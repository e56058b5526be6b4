"""Catches what the layers of any model receive, while the model scores its own held-out data."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils._pytree import tree_map_only

from lstmlab.networks.recurrent import Recurrent, RecurrentState
from lstmlab.runs.console import without_chatter

_MOST_STEPS, _MOST_SEQUENCES, _MOST_STATE_VALUES = 1000, 64, 4_000_000
_MOST_IMAGES, _MOST_PIXEL_VALUES = 2000, 20_000_000


class Sequences(NamedTuple):
    """A layer that takes batches steps first, and one such batch."""

    layer: Recurrent
    x: Tensor
    state: RecurrentState | None
    lengths: Tensor


@dataclass
class Caught:
    sequences: dict[str, Sequences] = field(default_factory=dict)  # by the layer's name
    network: nn.Module | None = None  # the outermost module that takes the images
    images: list[Tensor] = field(default_factory=list)


class _Enough(Exception):
    pass


def is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, Recurrent | nn.RNNBase)


def has_kernels(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv2d) for part in module.modules())


def capture(model: LightningModule, data: LightningDataModule | None) -> Caught:
    """One batch for each recurrent layer, and some hundreds of images for a convolutional network."""
    caught = Caught()
    calls: dict[str, list[tuple[tuple, Any]]] = {name: [] for name, m in model.named_modules() if is_recurrent(m)}

    def note_images(module: nn.Module, args: tuple) -> None:
        if args and isinstance(args[0], Tensor) and args[0].dim() == 4 and caught.network in (None, module):
            if (
                sum(map(len, caught.images)) >= _MOST_IMAGES
                or sum(map(torch.numel, caught.images)) > _MOST_PIXEL_VALUES
            ):
                raise _Enough
            caught.network = module
            caught.images.append(args[0].detach())

    with ExitStack() as hooks, suppress(_Enough):
        for name, module in model.named_modules():
            if name in calls:

                def note_call(_: nn.Module, args: tuple, kwargs: dict, result: Any, name: str = name) -> None:
                    calls[name].append((_arguments(*args, **kwargs), result[1]))

                hooks.enter_context(module.register_forward_hook(note_call, with_kwargs=True))
            elif has_kernels(module):
                hooks.enter_context(module.register_forward_pre_hook(note_images))
        _score(model, data, batches=1 if calls else 1.0)
    caught.sequences = {name: _sequences(model.get_submodule(name), made) for name, made in calls.items() if made}
    return caught


def _arguments(input: Any, hx: Any = None, lengths: Any = None) -> tuple:
    return input, hx, lengths


@contextmanager
def _unlogged() -> Iterator[None]:
    with without_chatter(), torch.no_grad():
        warnings.filterwarnings("ignore", message=".*self.log")
        yield


@_unlogged()
def _score(model: LightningModule, data: LightningDataModule | None, batches: float) -> None:
    """On test data, or failing that on validation data, or failing that on a training batch."""
    quiet: dict[str, Any] = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
    trainer = Trainer(
        accelerator="cpu", limit_test_batches=batches, limit_val_batches=batches, inference_mode=False, **quiet
    )
    for run, stage, step in ((trainer.test, "test", "test_step"), (trainer.validate, "val", "validation_step")):
        if is_overridden(step, model) and any(is_overridden(f"{stage}_dataloader", part) for part in (model, data)):
            run(model, datamodule=data, verbose=False)
            return
    if data is None:
        model.prepare_data()
        model.setup("fit")
    model.training_step(next(iter((data or model).train_dataloader())), 0)


def _sequences(module: Any, calls: list[tuple[tuple, Any]]) -> Sequences:
    """The first call, joined with those that go on from its final state, and cut to a size that is quick to study."""
    (first, state, lengths), final = calls[0]
    pieces = [first]
    for (piece, given, _), result in calls[1:]:
        if given is final and lengths is None and isinstance(piece, Tensor) and isinstance(first, Tensor):
            pieces.append(piece)
            final = result
    if isinstance(first, PackedSequence):
        x, lengths = pad_packed_sequence(first)
    elif first.dim() == 2:
        x, state = torch.cat(pieces)[:, None], tree_map_only(Tensor, lambda part: part[:, None], state)
    else:
        x = torch.cat(pieces, 1).transpose(0, 1) if module.batch_first else torch.cat(pieces)

    layer = _steps_first(module)
    x = x[:_MOST_STEPS]
    lengths = torch.full((x.shape[1],), len(x)) if lengths is None else torch.as_tensor(lengths).clamp(max=len(x))
    affordable = _MOST_STATE_VALUES // (len(x) * layer.hidden_size * len(layer.layers))
    rows = lengths.nonzero()[: min(max(affordable, 1), _MOST_SEQUENCES), 0]
    state = tree_map_only(Tensor, lambda part: part[:, rows], state)
    return Sequences(layer, x[: int(lengths[rows].max()), rows], state, lengths[rows])


def _steps_first(module: Any) -> Recurrent:
    layer = copy(module) if isinstance(module, Recurrent) else Recurrent.from_torch(module)
    layer.batch_first = False
    return layer
