"""Turns settings and checkpoints that were stored in format 1 into format 2, in memory. The files stay as they are.

Format 1 took every label for a class and every deep image for one of 16 bits; its runs get settings that say so.
Its forecaster goes on predicting through the classes in `forecasting.py`, which cannot train; its config.yaml, given
to `lstmlab train`, fits today's forecaster instead.

This module imports no torch, since settings are read before it is.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

Stored = dict[str, Any]

_FORECASTING = "lstmlab.tasks.forecasting.Forecasting"
_HOME = "lstmlab.migrations"
_DATA_DEFAULTS: dict[str, Stored] = {
    "lstmlab.data.labelled_table.LabelledRows": {"task": "classification"},
    "lstmlab.data.labelled_table.LabelledSequences": {"task": "classification"},
    "lstmlab.data.image_folder.ImageFolder": {"pixel_range": [0.0, 65535.0]},
}
# Of the three copies of the network in a checkpoint, only the one that had seen every row predicts.
_WEIGHTS = {
    "delivered.linear.": "net.ridge.",
    "delivered.corrector.": "net.residual.",
    "delivered.trust": "net.blend_weight",
    "delivered.": "net.",
    "concluded": "finished",
}


def upgrade_settings(settings: Stored) -> Stored:
    """A run's config.yaml, as `resume` and `test` read it."""
    return _upgraded(settings, data_class="RetiredTable") if settings.get("format") == 1 else settings


def upgrade_checkpoint(checkpoint: Stored) -> Stored:
    recipe = checkpoint["lstmlab"]
    if recipe["format"] != 1:
        return checkpoint
    settings = _upgraded(recipe["settings"], data_class="Table")
    checkpoint = checkpoint | {"lstmlab": recipe | {"format": 2, "settings": settings}}
    if _is_forecast(recipe["settings"]):
        checkpoint["state_dict"] = _predicting_weights(checkpoint["state_dict"])
    return checkpoint


def upgrade_experiment(settings: Stored, shipped: Callable[[str], Stored]) -> Stored:
    """A run's config.yaml, as `train` reads it. `shipped` gives the settings of a shipped experiment by its name."""
    if settings.get("format") != 1 or not _is_forecast(settings):
        return upgrade_settings(settings)
    refit = shipped("forecast") | _only(settings, "name", "seed", "code")
    table = _only(_arguments(settings.get("data")), "horizon", "file", "reading", "season")
    refit["data"].setdefault("init_args", {}).update(table)
    cell = _arguments(_arguments(settings["model"]).get("net")).get("cell", "lstm")
    if cell != "lstm":
        refit["model"]["init_args"]["net"].setdefault("init_args", {})["cell"] = cell
    return refit


def _upgraded(settings: Stored, data_class: str) -> Stored:
    settings = deepcopy(settings) | {"format": 2}
    if _is_forecast(settings):
        net = _arguments(_arguments(settings["model"]).get("net"))
        net = {"class_path": f"{_HOME}.forecaster.Forecaster", "init_args": net}
        table = _only(_arguments(settings.get("data")), "file", "reading")
        settings["model"] = {"class_path": f"{_HOME}.forecasting.Forecasting", "init_args": {"net": net}}
        settings["data"] = {"class_path": f"{_HOME}.forecasting.{data_class}", "init_args": table}
    elif arguments := _arguments(settings.get("data")):
        arguments |= deepcopy(_DATA_DEFAULTS.get(str(settings["data"].get("class_path")), {}))
    return settings


def _predicting_weights(weights: Stored) -> Stored:
    kept = {}
    for name, tensor in weights.items():
        if old := next(filter(name.startswith, _WEIGHTS), None):
            kept[_WEIGHTS[old] + name.removeprefix(old)] = tensor
    return kept


def _is_forecast(settings: Stored) -> bool:
    return isinstance(settings.get("model"), dict) and settings["model"].get("class_path") == _FORECASTING


def _arguments(description: Any) -> Stored:
    """A class's `init_args`. Damaged settings have none, and building the class then says what it lacks."""
    arguments = description.get("init_args") if isinstance(description, dict) else None
    return arguments if isinstance(arguments, dict) else {}


def _only(settings: Stored, *names: str) -> Stored:
    return {name: settings[name] for name in names if name in settings}
