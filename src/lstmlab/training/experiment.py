"""An experiment's settings, checked and turned into its data, its model and its Trainer."""

from typing import Any

from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer, seed_everything
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lstmlab.errors import UserError
from lstmlab.training.building import Builder
from lstmlab.training.checkpoints import CheckpointFiles
from lstmlab.training.hardware import placed
from lstmlab.training.selection import Selection
from lstmlab.training.settings import Settings

_QUIET: dict[str, Any] = {"enable_progress_bar": False, "enable_model_summary": False, "enable_autolog_hparams": False}
_RESERVED = ("default_root_dir", "enable_checkpointing", "fast_dev_run", "barebones")
_COUNTS = ("max_epochs", "max_steps", "limit_train_batches", "accumulate_grad_batches", "check_val_every_n_epoch")


class Experiment:
    """Making one writes nothing, so a mistake in the settings leaves no run folder behind.

    Args:
        settings: As `compose` returns them, or as a run stored them.
        trusted: Whether they may name classes from outside lstmlab.
        facts: What the data said when the model was trained. By default, what it says now.
    """

    def __init__(self, settings: Settings, trusted: bool, facts: dict[str, Any] | None = None) -> None:
        builder = Builder(trusted, settings.get("code", []))
        self.settings = typed = dict(settings)
        typed["seed"], _ = builder.value(settings.get("seed"), int, "seed")
        if not 0 <= typed["seed"] < 2**32:
            raise UserError(f"`seed` takes a whole number from 0 to {2**32 - 1}; got {typed['seed']}.")
        seed_everything(typed["seed"], workers=True, verbose=False)

        arguments, typed["trainer"] = builder.arguments(Trainer, settings.get("trainer"), "trainer", defaults=False)
        for name in set(_RESERVED) & set(arguments):
            raise UserError(f"lstmlab sets `trainer.{name}` itself. For a trial run pass --config smoke.")
        for name in _COUNTS:
            if arguments.get(name) == 0:
                raise UserError(f"`trainer.{name}` must be above 0.")
        self.trainer_arguments = placed(arguments)
        arguments, typed["selection"] = builder.arguments(Selection, settings.get("selection") or {}, "selection")
        self.selection = Selection(**arguments)

        self.data: LightningDataModule | None = None  # a model may bring its own loaders
        if settings.get("data") is not None:
            self.data, typed["data"] = read_data(builder, settings["data"])
        found = getattr(self.data, "facts", {})
        self.facts = builder.facts = found if facts is None else facts
        _check_same_names(found, self.facts)

        self.model: LightningModule
        self.model, typed["model"] = builder.build(settings.get("model"), LightningModule, "model")
        self.names_outside_code = builder.imported
        if not builder.imported:
            typed.pop("code", None)

    def trainer(self, arguments: dict[str, Any], callbacks: list[Callback]) -> Trainer:
        """A Trainer with the user's callbacks, plugins and loggers beside lstmlab's own."""
        ours: dict[str, Any] = {
            "callbacks": _listed(arguments.get("callbacks")) + callbacks,
            "plugins": [*_listed(arguments.get("plugins")), CheckpointFiles(self.settings, self.facts)],
            "logger": _listed(arguments.get("logger")) or False,
            "enable_checkpointing": self.selection in callbacks,
        }
        try:
            return Trainer(**(arguments | _QUIET | ours))
        except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
            raise UserError(f"`trainer`: {error}") from error


def read_data(builder: Builder, description: Any) -> tuple[LightningDataModule, Settings]:
    """The datamodule, set up so that its facts are known, and its typed settings."""
    data, typed = builder.build(description, LightningDataModule, "data")
    data.prepare_data()
    data.setup("fit")
    return data, typed


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]


def _check_same_names(found: dict[str, Any], trained: dict[str, Any]) -> None:
    """Other classes or columns, or another order of them, would be scored without complaint and wrongly."""
    for fact, names in trained.items():
        is_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if is_names and found.get(fact, names) != names:
            raise UserError(
                f"The model was trained with the {fact} {str(names)[:200]}, and this data has "
                f"{str(found[fact])[:200]}. Give it the same {fact}, or train a new run."
            )
