"""Checkpoint files: written atomically, read without running code, and complete in themselves."""

import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.plugins import TorchCheckpointIO

from lstmlab.data.base import DataModule
from lstmlab.errors import UserError
from lstmlab.files import replacing
from lstmlab.migrations import upgrade_checkpoint
from lstmlab.training.building import Builder
from lstmlab.training.folder import RunFolder, check_format
from lstmlab.training.hardware import isolated
from lstmlab.training.settings import Settings, anchored, check_sections, check_size, portable

Checkpoint = dict[str, Any]

# As `storage_options`: leave out what only resuming needs. Lightning's `weights_only` would also skip the callbacks,
# of which one may put averaged weights in place of the latest.
WITHOUT_TRAINING_STATE = "without training state"
_TRAINING_STATE = ("optimizer_states", "lr_schedulers", "callbacks", "current_model_state", "averaging_state")


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise UserError(f"There is no {path}: the run has not finished an epoch. Continue it with `lstmlab resume`.")
    content = path.read_bytes()
    try:
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        recipe = checkpoint["lstmlab"]
        check_format(recipe["format"], path)
        check_size(recipe["settings"], path)
        check_sections(recipe["settings"])
        parts = recipe["facts"], recipe.get("fingerprints", {}), checkpoint["state_dict"]
        if not (all(isinstance(part, dict) for part in parts) and isinstance(checkpoint["global_step"], int)):
            raise ValueError("an entry has another type")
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
        model.configure_model()
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"], strict=model.strict_loading)
    except RuntimeError as error:
        detail = str(error).splitlines()[1:2] or [str(error)]
        raise UserError(
            f"These settings describe another network than the run's ({detail[0].strip()[:200]}) "
            "Leave the network as it was trained, or train a new run."
        ) from error


@dataclass(frozen=True)
class Restored:
    """A checkpoint's model, with what built it."""

    model: LightningModule
    settings: Settings
    builder: Builder
    data_class: type | None

    def read(self, source: Any, facts: dict[str, Any]) -> Any:
        """What the model's `predict` takes, from what a user passes."""
        is_ours = self.data_class and issubclass(self.data_class, DataModule)
        return self.data_class.read(source, facts) if is_ours else source  # type: ignore[union-attr]

    @contextmanager
    def in_use(self, gradients: bool = False) -> Iterator[None]:
        """Run the model's code within this: it can import its neighbours, and leaves the caller's state alone."""
        with isolated(), torch.set_grad_enabled(gradients):
            if self.builder.imported:
                self.builder.find_code()
            yield


@isolated()
def restore(file: Path, trust: bool, arguments: dict[str, Any] | None = None, strict: bool | None = None) -> Restored:
    """Rebuild a checkpoint's model on the CPU. `arguments` replace those that its constructor was given."""
    checkpoint = read_checkpoint(file)
    settings, facts = checkpoint["lstmlab"]["settings"], checkpoint["lstmlab"]["facts"]
    builder = Builder(
        trust or RunFolder(file.absolute().parent.parent).is_own(settings), settings.get("code", []), facts
    )
    with builder.blaming(str(file)):
        model, _ = builder.build(settings["model"], LightningModule, "model", arguments)
        if strict is not None:
            model.strict_loading = strict
        load_weights(model, checkpoint)
        data = settings.get("data")
        data_class = builder.locate(data["class_path"], LightningDataModule, "data") if data else None
    return Restored(model, settings, builder, data_class)


class CheckpointFiles(TorchCheckpointIO):
    """Adds to each checkpoint what rebuilds its model: `recipe()` gives the settings, and the facts from the data."""

    def __init__(self, recipe: Callable[[], dict[str, Any]]) -> None:
        super().__init__()
        self.recipe = recipe

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        for key in ("hyper_parameters", "datamodule_hyper_parameters"):
            if key in checkpoint:  # one object among them would make the whole file unreadable
                checkpoint[key] = {name: value for name, value in checkpoint[key].items() if _is_plain(value)}
        left_out = _TRAINING_STATE if storage_options == WITHOUT_TRAINING_STATE else ()
        checkpoint = {key: value for key, value in checkpoint.items() if key not in left_out} | {
            "lstmlab": self.recipe()
        }
        if "://" in str(path):  # a ModelCheckpoint of the user's, on another file system
            super().save_checkpoint(checkpoint, path)
        else:
            write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Checkpoint:
        return read_checkpoint(Path(path))


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, torch.Tensor)
