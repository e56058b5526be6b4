"""An experiment's settings, checked and turned into its data, its model and its Trainers."""

import math
import random
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer, seed_everything
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lstmlab.data.base import fingerprints
from lstmlab.errors import UserError
from lstmlab.training.building import Builder, describe, list_settings, parameters
from lstmlab.training.callbacks import Selection
from lstmlab.training.checkpoints import CheckpointFiles
from lstmlab.training.folder import FORMAT
from lstmlab.training.hardware import cluster_plugins, forked_rng, isolated, placed
from lstmlab.training.settings import Settings

_REFUSED = {
    "default_root_dir": "It is the run folder, which --out names.",
    "fast_dev_run": "For a trial run pass --config smoke.",
    "barebones": "A run needs its checkpoints and scores.",
    "model_registry": "A run keeps its checkpoints in its folder.",
}
_POSITIVE = ("limit_train_batches", "accumulate_grad_batches", "check_val_every_n_epoch")
_SAME_FACT = 1e-4  # relative: above what another machine's rounding does to a mean, below what other samples do


class Experiment:
    """The objects that settings describe. Making one writes nothing, so a mistake leaves no run folder behind.

    Args:
        settings: As `compose` returns them, or as a run stored them.
        trusted: Whether they may name code other than lstmlab's models, data and cells.
        facts: What the data said when the model was trained. By default, what it says now.
        start: Makes `self.trainer` before the data is read, so that the data knows its rank and device.
    """

    def __init__(
        self,
        settings: Settings,
        trusted: bool,
        facts: dict[str, Any] | None = None,
        start: Callable[[Experiment], Trainer] | None = None,
    ) -> None:
        self.builder = builder = Builder(trusted, settings.get("code", []))
        self.settings = dict(settings)  # each section is replaced by its typed form
        with builder.blaming("The run's stored settings") if "format" in settings else nullcontext():
            self._read_trainer_settings()
            if start:
                self.trainer = start(self)
            seed_everything(self.settings["seed"], workers=True, verbose=False)
            self.data: LightningDataModule | None = None  # a model may bring its own loaders
            if settings.get("data") is not None:
                self.data, self.settings["data"] = read_data(builder, settings["data"], self.trainer if start else None)
            self.found_facts, self.fingerprints = getattr(self.data, "facts", {}), fingerprints(self.data)
            self.facts = builder.facts = self.found_facts if facts is None else facts
            _check_same_names(self.found_facts, self.facts)
            self.model: LightningModule
            self.model, self.settings["model"] = builder.build(settings.get("model"), LightningModule, "model")
        if not builder.imported:
            self.settings.pop("code", None)

    def _read_trainer_settings(self) -> None:
        builder, settings = self.builder, self.settings
        settings["seed"], _ = builder.value(settings.get("seed"), int, "seed")
        if not 0 <= settings["seed"] < 2**32:
            raise UserError(f"`seed` takes a whole number from 0 to {2**32 - 1}; got {settings['seed']}.")
        arguments, settings["trainer"] = builder.arguments(Trainer, settings.get("trainer"), "trainer", defaults=False)
        for name, advice in _REFUSED.items():
            if arguments.get(name):
                raise UserError(f"`trainer.{name}` cannot be set. {advice}")
        if arguments.get("enable_checkpointing") is False:
            raise UserError("`trainer.enable_checkpointing` cannot be false: a run is scored from its best checkpoint.")
        for name in _POSITIVE:
            if arguments.get(name) is not None and arguments[name] <= 0:
                raise UserError(f"`trainer.{name}` must be above 0.")
        self.trainer_arguments = placed(arguments)
        self.callbacks, self.loggers = _listed(arguments.get("callbacks")), _listed(arguments.get("logger"))
        arguments, settings["selection"] = builder.arguments(Selection, settings.get("selection") or {}, "selection")
        self.selection = Selection(**arguments)

    def new_trainer(self, arguments: dict[str, Any], callbacks: list[Callback]) -> Trainer:
        """A Trainer with the user's plugins and loggers, whose checkpoints can rebuild the model."""
        plugins = _listed(arguments.get("plugins"))
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        defaults: dict[str, Any] = {"enable_progress_bar": has_bar, "enable_model_summary": False}
        ours: dict[str, Any] = {
            "callbacks": callbacks,
            "plugins": [*plugins, *cluster_plugins(plugins), CheckpointFiles(self.recipe)],
            "logger": self.loggers or False,
            "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        }
        try:
            return Trainer(**(defaults | arguments | ours))
        except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
            raise UserError(f"`trainer`: {error}") from error

    def recipe(self) -> dict[str, Any]:
        """What a checkpoint holds beside Lightning's own entries."""
        return {"format": FORMAT, "settings": self.settings, "facts": self.facts, "fingerprints": self.fingerprints}

    def filled_by_facts(self) -> str:
        """A line that names the arguments which facts filled, and any default that one replaced."""
        shown = []
        for flag, parameter in self.builder.filled.items():
            fact, default = self.facts[parameter.name], parameter.default
            replaced = default is not parameter.empty and default is not None and repr(default) != repr(fact)
            value = f"={fact}" if isinstance(fact, int | float | str) else ""
            shown.append(f"{flag}{value}" + (f" (in place of its default, {default!r})" if replaced else ""))
        return f"From the data: {', '.join(shown)}" if shown else ""

    def check_same_data(self, recipe: dict[str, Any], folder: Path) -> None:
        """Refuse data other than a checkpoint's: even in another order, it puts training samples among the held-out.

        Settings may replace the training part alone, or the held-out parts alone, since the other side then still
        shares no sample with what the model has seen.
        """
        if stored := recipe.get("fingerprints"):
            changed = {part for part in stored if stored[part] != self.fingerprints.get(part)}
            on_purpose = recipe["settings"].get("data") != self.settings.get("data")
            if not changed or (on_purpose and (changed == {"train"} or changed <= {"val", "test"})):
                return
        elif all(_are_close(fact, self.found_facts.get(name)) for name, fact in self.facts.items()):
            return
        raise UserError(
            f"The data or its settings have changed since {folder} was trained, so samples that the model has learnt "
            "may now be held out, and would flatter its scores. Restore the data, or train a new run. If this data is "
            "all new to the model, pass --new-data (in Python, new_data=True)."
        )


@isolated()
def describe_settings(settings: Settings) -> list[tuple[str, Any, str]]:
    """The flag, the value and the type in words of an experiment's settings. No data is read and no model built."""
    builder, rows = Builder(True, settings.get("code", [])), [("seed", settings["seed"], int)]
    for section, hint in (("model", LightningModule), ("data", LightningDataModule)):
        rows += list_settings(builder, settings.get(section), hint, section)
    chosen, types = settings.get("selection") or {}, parameters(Trainer)
    rows += [
        (f"selection.{name}", chosen.get(name, p.default), p.annotation) for name, p in parameters(Selection).items()
    ]
    rows += [
        (f"trainer.{name}", value, types[name].annotation)
        for name, value in settings["trainer"].items()
        if name in types
    ]
    return [(flag, value, describe(hint)) for flag, value, hint in rows]


def read_data(
    builder: Builder, description: Any, trainer: Trainer | None = None
) -> tuple[LightningDataModule, Settings]:
    """The datamodule, prepared and set up so that its facts are known, and its typed settings.

    Lightning calls both hooks again at each stage, so they are replaced by ones that repeat no work and no randomness.
    """
    data, typed = builder.build(description, LightningDataModule, "data")
    data.trainer = trainer
    if trainer is None or (trainer.local_rank if data.prepare_data_per_node else trainer.global_rank) == 0:
        with forked_rng():  # all ranks must go on to draw the same split
            data.prepare_data()
    if trainer:
        trainer.strategy.barrier()
    later_setup = _RepeatableSetup(data)
    data.setup("fit")
    vars(data).update(setup=later_setup, prepare_data=MethodType(LightningDataModule.prepare_data, data))
    return data, typed


@isolated(gpus=True)
def read_data_again(settings: Settings, trusted: bool) -> LightningDataModule:
    """A stored run's datamodule, split as it was in training."""
    if settings.get("data") is None:
        raise UserError("This run has no datamodule: its model brings its own loaders.")
    builder = Builder(trusted, settings.get("code", []))
    with builder.blaming("The run's stored settings"):
        seed_everything(settings["seed"], workers=True, verbose=False)
        return read_data(builder, settings["data"])[0]


class _RepeatableSetup:
    """Stands for the `setup` of a datamodule whose "fit" stage is done.

    The other stages draw the random numbers that it drew, so a `random_split` gives the same parts each time.
    """

    def __init__(self, data: LightningDataModule) -> None:
        self.data, self.states = data, (random.getstate(), np.random.get_state(), torch.get_rng_state())

    def __call__(self, stage: str) -> None:
        if stage != "fit":
            with forked_rng():
                restore: Any
                for restore, state in zip(
                    (random.setstate, np.random.set_state, torch.set_rng_state), self.states, strict=True
                ):
                    restore(state)
                type(self.data).setup(self.data, stage)


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]


def _are_close(fact: Any, found: Any) -> bool:
    """For a checkpoint without fingerprints: a list of means or scales shows whether the training samples changed."""
    if not all(isinstance(one, list) and all(isinstance(item, float) for item in one) for one in (fact, found)):
        return True
    return len(fact) == len(found) and math.dist(fact, found) <= _SAME_FACT * math.hypot(*fact)


def _check_same_names(found: dict[str, Any], trained: dict[str, Any]) -> None:
    """Other classes or columns, or another order of them, would be scored without complaint and wrongly."""
    for fact, names in trained.items():
        is_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if is_names and found.get(fact, names) != names:
            raise UserError(
                f"The data has changed: the model was trained with the {fact} {str(names)[:200]}, and this data has "
                f"{str(found[fact])[:200]}. Give it the same {fact}, or train a new run."
            )
