"""From a study's file to its plan, with every mistake in it named. Nothing here imports torch."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lstmlab.errors import UserError, unknown
from lstmlab.studies.form import Chart, Claim, Label, PartForm, Range, Search, Selector, filled, mapping, typed
from lstmlab.studies.plan import PROBE, Part, Study, Trial, column, file_name
from lstmlab.training.direction import best_at
from lstmlab.training.settings import Settings, compose, find, flatten, headline, layered, read_yaml

MOST_TRIALS = 100_000
_SEEDS, _SMOKE_DRAWS = 3, 2
_OWN_COLUMNS = ("part", "seed", "draw", "kept", "status", "diverged", "seconds", "folder", "problem")


def read_study(
    name: str | Path, configs: Sequence[str] = (), overrides: Settings | None = None, seeds: int | None = None
) -> Study:
    """Configs and overrides change all but what is varied. The config `smoke` leaves one seed and two draws."""
    file = find("study", name).absolute()
    content, smoke = read_yaml(file), "smoke" in configs
    sections = mapping(content.pop("parts", None), "parts") or {file.stem: {}}
    reader = _Reader(file.parent, configs, overrides or {}, seeds if seeds is not None else 1 if smoke else None, smoke)
    parts = []
    for title, section in sections.items():
        section = mapping(section, title)
        settings = mapping(content.get("settings"), "settings") | mapping(section.get("settings"), f"{title}.settings")
        parts.append(reader.part(str(title), filled(PartForm, content | section | {"settings": settings}, title)))
    study = Study(file.stem, headline(file), parts, smoke)
    conditions = study.conditions
    _check_distinct([str(condition.folder).casefold() for condition in conditions], "folder")
    for condition in conditions:
        _check_one_process(condition.experiment["trainer"] if condition.experiment else {})
    _check_taken(reader.overrides, any(c.experiment for c in conditions), any(c.probe for c in conditions))
    return study


@dataclass(frozen=True)
class _Reader:
    home: Path  # of the study's file
    configs: Sequence[str]
    overrides: Settings
    seeds: int | None
    smoke: bool

    def part(self, name: str, form: PartForm) -> Part:
        axes = [_axis(str(key), values, name) for key, values in mapping(form.vary, f"{name}.vary").items()]
        search = _search(form.search, f"{name}.search")
        if search and self.smoke:
            search = replace(search, trials=min(search.trials, _SMOKE_DRAWS))
        space = list(search.space) if search else []
        _check_distinct([*_OWN_COLUMNS, *(axis for axis, _ in axes), *map(column, space)], "column of results")
        varied = [*space, *(key for _, levels in axes for settings in levels.values() for key in settings)]
        _check_taken([*form.settings, *varied], bool(form.experiment), bool(form.probe))
        for key in set(varied) & {key.replace(".init_args", "") for key in flatten(self.overrides)}:
            raise UserError(f"The study varies {key}, so a flag cannot set it. Copy the study's file and edit that.")

        given = next(seeds for seeds in (self.seeds, form.seeds, 1 if search else _SEEDS) if seeds is not None)
        seeds = range(given) if isinstance(given, int) else list(dict.fromkeys(given))
        size = math.prod(len(levels) for _, levels in axes) * len(seeds) * (search.trials if search else 1)
        if not 0 < size <= MOST_TRIALS:
            raise UserError(f"`{name}` asks for {size} trials. Give it from 1 to {MOST_TRIALS}.")

        base = self._base(name, form)
        values = {axis: list(levels) for axis, levels in axes}
        conditions = []
        for combination in itertools.product(*(levels.items() for _, levels in axes)):
            labels = dict(zip(values, (label for label, _ in combination), strict=True))
            folder = base.folder / ",".join(f"{file_name(axis)}={file_name(label)}" for axis, label in labels.items())
            trial = replace(base, labels=labels, folder=folder)
            for _, settings in combination:
                trial = trial.with_settings(settings)
            conditions.append(trial)
        return Part(name, values, conditions, list(seeds), search, *_claims_and_charts(form, values, name))

    def _base(self, name: str, form: PartForm) -> Trial:
        code, experiment = [str(self.home), str(Path.cwd())], None
        if form.experiment:
            beside = self.home / form.experiment
            experiment = compose(beside if beside.is_file() else form.experiment)
            if experiment["trainer"]["accelerator"] == "auto":  # many small trials do better on a core each
                experiment["trainer"]["accelerator"] = "cpu"
            code = experiment["code"] = list(dict.fromkeys([*experiment["code"], *code]))
        probe = {"class_path": form.probe, "init_args": {}} if form.probe else None
        folder = Path("trials", file_name(name).replace(".", "_"))
        trial = Trial(folder, {}, experiment, probe, code).with_settings(form.settings)
        configured = trial.experiment and layered(trial.experiment, self.configs)
        return replace(trial, experiment=configured).with_settings(self.overrides)


def _axis(key: str, values: Any, part: str) -> tuple[str, dict[Label, Settings]]:
    """A setting with a list of values, or a name with labelled groups of settings."""
    where = f"{part}.vary.{key}"
    if isinstance(values, dict):
        return key, {typed(label, Label, where): mapping(group, f"{where}.{label}") for label, group in values.items()}
    if not isinstance(values, list) or any(isinstance(value, dict) for value in values):
        raise UserError(f"`{where}` takes a list of plain values, or labelled settings: `label: {{setting: value}}`.")
    return column(key), {_label(value, where): {key: value} for value in values}


def _label(value: Any, where: str) -> Label:
    """`null` is called none, and the list [64, 32] is called 64-32."""
    if isinstance(value, list):
        return "-".join(map(str, value)) or "empty"
    return "none" if value is None else typed(value, Label, where)


def _search(given: Any, where: str) -> Search | None:
    if given is None:
        return None
    search, space = filled(Search, given, where), {}
    for key, values in mapping(search.space, f"{where}.space").items():
        place = f"{where}.space.{key}"
        is_choices = isinstance(values, list) and values
        space[str(key)] = typed(values, list[Label], place) if is_choices else filled(Range, values, place)
    return replace(search, space=space, mode=search.mode or best_at(search.score, f"{where}.mode"))


def _claims_and_charts(form: PartForm, axes: dict[str, list[Label]], part: str) -> tuple[list[Claim], dict[str, Chart]]:
    if not isinstance(form.claims, list | None):
        raise UserError(f"`{part}.claims` is a list: begin each claim with a dash.")
    claims = [filled(Claim, claim, f"{part}.claims") for claim in form.claims or []]
    figures = mapping(form.figures, f"{part}.figures")
    charts = {str(name): filled(Chart, chart, f"{part}.figures.{name}") for name, chart in figures.items()}
    for claim in claims:
        _check_selector(claim.of, axes)
        if isinstance(claim.other, dict):
            _check_selector(dict(claim.other), axes)
            if all(claim.of.get(name, axes[name]) in (value, [value]) for name, value in claim.other.items()):
                raise UserError(f"The claim {claim.text!r} compares a condition with itself. Change its `of`.")
    for chart in charts.values():
        _check_selector({name: values for name, values in chart.of.items() if name != "seed"}, axes)
    return claims, charts


def _check_selector(selector: Selector, axes: dict[str, list[Label]]) -> None:
    for name, values in selector.items():
        if name not in axes:
            raise unknown("varied setting", name, axes)
        for value in values if isinstance(values, list) else [values]:
            if value not in axes[name]:
                raise unknown(f"`{name}`", value, axes[name])


def _check_distinct(names: list[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"Two things in this study would share the {kind} {name!r}. Label one of them otherwise.")


def _check_one_process(trainer: Any) -> None:
    trainer = mapping(trainer, "trainer")
    devices = trainer.get("devices", 1)
    if trainer.get("strategy", "auto") != "auto" or str(len(devices) if isinstance(devices, list) else devices) != "1":
        raise UserError("A trial runs in one process, on one device. Spread a study with --jobs or --dask, not ddp.")


def _check_taken(keys: Iterable[str], has_experiment: bool, has_probe: bool) -> None:
    for key in keys:
        if key == "seed":
            raise UserError("A study sets each trial's `seed` itself. Give `seeds` a count or a list.")
        if not (has_probe if str(key).startswith(PROBE) else has_experiment):
            raise UserError(f"Nothing takes the setting {key!r}: those of a probe, and only those, begin `{PROBE}`.")
