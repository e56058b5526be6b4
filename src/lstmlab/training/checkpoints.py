"""Checkpoint files: written atomically, read without running code, and complete in themselves."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.plugins import TorchCheckpointIO

from lstmlab.errors import UserError
from lstmlab.files import replacing
from lstmlab.migrations import upgrade_checkpoint
from lstmlab.training.folder import FORMAT, check_format
from lstmlab.training.settings import Settings, anchored, portable

Checkpoint = dict[str, Any]


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise UserError(f"There is no {path}: the run has not finished an epoch. Continue it with `lstmlab resume`.")
    content = path.read_bytes()
    try:
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        check_format(checkpoint["lstmlab"]["format"], path)
    except UserError:
        raise
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} is damaged, or holds objects that could run code when loaded.") from error
    except Exception as error:  # torch reports a cut file in half a dozen ways
        raise UserError(
            f"{path} is damaged or is no lstmlab checkpoint. Restore it from a copy, or retrain."
        ) from error
    return _with_settings(upgrade_checkpoint(checkpoint), anchored, path)


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    content = io.BytesIO()  # torch.save would turn a full disk's OSError into a cryptic RuntimeError
    torch.save(_with_settings(checkpoint, portable, path), content)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def _with_settings(checkpoint: Checkpoint, change: Callable[[Settings, Path], Settings], path: Path) -> Checkpoint:
    recipe = checkpoint["lstmlab"]
    return checkpoint | {"lstmlab": recipe | {"settings": change(recipe["settings"], path.absolute().parent.parent)}}


def load_weights(model: LightningModule, checkpoint: Checkpoint) -> None:
    try:
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        detail = str(error).splitlines()[1:2] or [str(error)]
        raise UserError(
            f"These settings describe another network than the run's ({detail[0].strip()[:200]}) "
            "Leave the network as it was trained, or train a new run."
        ) from error


class CheckpointFiles(TorchCheckpointIO):
    """Adds to each checkpoint what rebuilds its model: the settings, and the facts that came from the data."""

    def __init__(self, settings: Settings, facts: dict[str, Any]) -> None:
        super().__init__()
        self.recipe = {"format": FORMAT, "settings": settings, "facts": facts}

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        for key in ("hyper_parameters", "datamodule_hyper_parameters"):
            if key in checkpoint:  # one object among them would make the whole file unreadable
                checkpoint[key] = {name: value for name, value in checkpoint[key].items() if _is_plain(value)}
        write_checkpoint(checkpoint | {"lstmlab": self.recipe}, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Checkpoint:
        return read_checkpoint(Path(path))


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, torch.Tensor)
