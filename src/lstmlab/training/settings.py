"""Settings as plain data: finding the YAML files, and laying them and the flags over one another."""

import os
import re
from collections.abc import Sequence
from copy import deepcopy
from datetime import date
from pathlib import Path
from typing import Any, Literal

import yaml

from lstmlab.cells.catalog import CELLS
from lstmlab.errors import UserError, unknown
from lstmlab.migrations import upgrade_experiment

Settings = dict[str, Any]
Mode = Literal["min", "max"]

# What each section may be. The values inside one are checked as its objects are built.
SECTIONS: dict[str, Any] = {
    "name": str | int | float,
    "seed": str | int,
    "model": str | dict,
    "data": str | dict | None,
    "trainer": dict,
    "selection": dict | None,
    "code": list,
    "format": int,
}
_BEST_AT: dict[Mode, set[str]] = {
    "min": {"loss", "error", "mse", "rmse", "mae", "mase", "nll", "bits", "nats", "perplexity"},
    "max": {"accuracy", "acc", "perfect", "f1", "auc", "auroc", "precision", "recall", "r2"},
}
_KINDS = {"experiment": "experiments", "config": "configs", "study": "experiments/studies"}
_RUN = "$RUN/"
_MOST_VALUES = 1_000_000  # far more than any written settings hold
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the YAML folders inside the package; a checkout has them at its root.
_SHIPPED = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1]


def available(kind: str) -> dict[str, Path]:
    """The experiments, configs or studies by name. Those in the working folder win over the shipped ones."""
    found = {file.stem: file for root in (_SHIPPED, Path.cwd()) for file in (root / _KINDS[kind]).glob("*.yaml")}
    return dict(sorted(found.items()))


def find(kind: str, name: str | Path) -> Path:
    """The file of an experiment, config or study, given its name or its path."""
    path = Path(name)
    if path.suffix in (".yaml", ".yml"):
        if not path.is_file():
            raise UserError(f"There is no {kind} file {str(path)!r}.")
        return path
    files = available(kind)
    if str(name) not in files:
        raise unknown(kind, name, files)
    return files[str(name)]


def headline(file: Path) -> str:
    """The comment on a YAML file's first line: its claim."""
    first_line = file.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
    return first_line.lstrip("# ") if first_line.startswith("#") else ""


def read_yaml(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            content = yaml.safe_load(file)
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # a ValueError is an impossible date
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold settings, as lines of `name: value`.")
    check_size(content, path)
    return anchored(content, path.parent)


def check_size(settings: Settings, source: Path) -> None:
    """Refuse settings that contain themselves, or that repeat an alias until they would fill the memory."""
    values: list[Any] = [settings]
    for value in values:
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if len(values) > _MOST_VALUES:
            raise UserError(f"{source} is damaged: its settings repeat without end.")


def check_sections(settings: Settings) -> None:
    for section, value in settings.items():
        if section not in SECTIONS:
            raise unknown("setting", section, SECTIONS)
        if not isinstance(value, SECTIONS[section]) or (section == "code" and {*map(type, value)} - {str}):
            raise UserError(f"The settings are damaged or mistyped: `{section}` cannot be {value!r}.")


def portable(settings: Settings, run: Path) -> Settings:
    """For storing: a data file inside the run folder is named `$RUN/...`, so that the folder can move."""
    return _with_data_paths(settings, f"{run.absolute()}{os.sep}", _RUN)


def anchored(settings: Settings, run: Path) -> Settings:
    """Undoes `portable`, for where the run folder is now."""
    return _with_data_paths(settings, _RUN, f"{run.absolute()}{os.sep}")


def _with_data_paths(settings: Settings, old: str, new: str) -> Settings:
    settings = deepcopy(settings)
    arguments = settings["data"].get("init_args") if is_object(settings.get("data")) else None
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        if isinstance(value, str) and value.startswith(old):
            settings["data"]["init_args"][name] = new + value.removeprefix(old)
    return settings


def compose(experiment: str | Path, configs: Sequence[str | Path] = (), overrides: Settings | None = None) -> Settings:
    """Base, then the experiment, then each config, then the overrides (`{"trainer.max_epochs": 3}`)."""
    file = find("experiment", experiment)
    # `code` lists the folders in which the user's own classes are looked for.
    folders = dict.fromkeys(str(folder.resolve()) for folder in (file.parent, Path.cwd()))
    settings = {"name": file.stem, "code": list(folders)} | read_yaml(find("config", "base"))
    written = upgrade_experiment(read_yaml(file), lambda name: read_yaml(find("experiment", name)))
    return layered(_merge(settings, written), configs, overrides)


def layered(settings: Settings, configs: Sequence[str | Path] = (), overrides: Settings | None = None) -> Settings:
    """A copy of the settings with each config and then each override laid over it."""
    settings = deepcopy(settings)
    for config in configs:
        settings = _merge(settings, read_yaml(find("config", config)))
    for key, value in (overrides or {}).items():
        value = _plain(value, key)
        for part in reversed([part for part in key.split(".") if part != "init_args"]):
            value = {part: value}
        settings = _merge(settings, value)
    check_sections(settings)
    _check_cell(flatten(settings))
    return settings


def listed(configs: str | Path | Sequence[str | Path]) -> list[str | Path]:
    """One config or several, as a list."""
    return [configs] if isinstance(configs, str | Path) else list(configs)


def _plain(value: Any, key: str) -> Any:
    """A value given in Python, as a YAML file would hold it."""
    if isinstance(value, dict):
        return {name: _plain(item, key) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if isinstance(value, type):
        return f"{value.__module__}.{value.__name__}"
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    if not isinstance(value, str | int | float | date | None):
        raise UserError(
            f"A run stores its settings, so `{key}` cannot take the object {value!r}. Give its class, or "
            '{"class_path": ..., "init_args": {...}}.'
        )
    return value


def best_at(score: str, setting: str) -> Mode:
    """Whether a score is best at its lowest or highest, by its name. Where that leaves it open, `setting` must say."""
    words = set(re.findall("[a-z0-9]+", score.lower()))
    modes = [mode for mode, names in _BEST_AT.items() if words & names]
    if len(modes) != 1:
        raise UserError(f"Is a low or a high {score!r} better? Set `{setting}` to min or max.")
    return modes[0]


def _check_cell(flat: Settings) -> None:
    """The commonest mistake, caught here because building the network must first import torch."""
    cell, is_ours = flat.get("model.net.cell"), str(flat.get("model.net")).startswith("lstmlab.")
    if is_ours and isinstance(cell, str) and "." not in cell and cell not in CELLS:
        raise unknown("cell", cell, CELLS)


def is_object(value: Any) -> bool:
    """Whether a value describes an object: `{class_path: package.Class, init_args: {...}}`."""
    return isinstance(value, dict) and "class_path" in value


def is_class_path(value: Any) -> bool:
    return isinstance(value, str) and "." in value and all(part.isidentifier() for part in value.split("."))


def flatten(settings: Settings, prefix: str = "") -> Settings:
    """The settings under the names of their flags."""
    flat = {}
    for key, value in settings.items():
        if is_object(value):
            flat[f"{prefix}{key}"] = value["class_path"]
            value = value.get("init_args") or {}
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _merge(old: Any, new: Any) -> Any:
    if is_class_path(old) and isinstance(new, dict) and not is_object(new):
        old = {"class_path": old}  # a class that was named alone now gets arguments
    if is_object(old) and is_class_path(new):
        return old | {"class_path": new}  # the arguments stay, so that one the new class lacks is reported
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return deepcopy(new)
    if is_object(old):
        if "init_args" not in new:
            arguments = {key: value for key, value in new.items() if key != "class_path"}
            new = {"class_path": new.get("class_path", old["class_path"]), "init_args": arguments}
        elif new.get("class_path", old["class_path"]) != old["class_path"]:
            return deepcopy(new)  # a whole new description
    merged = old | {key: _merge(old.get(key), value) for key, value in new.items()}
    if isinstance(new.get("cell"), str):  # a name or a class path stands for the whole cell, with its own defaults
        merged["cell"] = new["cell"]
    if isinstance(old.get("callbacks"), list) and isinstance(new.get("callbacks"), list):
        merged["callbacks"] = old["callbacks"] + [item for item in new["callbacks"] if item not in old["callbacks"]]
    return merged
