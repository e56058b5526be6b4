"""From a study's YAML file to the trials that it asks for, with every mistake in it named. It imports no torch.

The fields of `Section`, `Claim`, `Chart`, `Search` and `Range` are the keys that the file may have.
"""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_type_hints

from lstmlab.errors import UserError, unknown
from lstmlab.training.building import Builder, construct
from lstmlab.training.settings import Mode, Settings, best_at, compose, find, flatten, headline, layered, read_yaml

Label = bool | int | float | str  # one value of something varied
Labels = dict[str, Label]
Selector = dict[str, Label | list[Label]]  # a list allows any of its values

RELATIONS = ("below", "above", "not_below", "not_above")
PROBE = "probe."  # the prefix of a probe's settings
MOST_TRIALS = 100_000  # in a part: more is a typing mistake, and merely planning them would take minutes
_SEEDS = 3  # by default: the fewest that show a spread worth testing
_SMOKE_DRAWS = 2  # the fewest from which a search can choose
_LONGEST_NAME = 60  # characters of one label in a folder's name, which holds several within a limit of 255
_OWN_COLUMNS = ("part", "seed", "draw", "kept", "status", "diverged", "seconds", "folder", "problem")


@dataclass(frozen=True)
class Claim:
    """In each condition that `of` selects, a score stands in one relation to a number or to another condition.

    Args:
        log: Compare logarithms, for scores that differ by factors.
        why: The reason to give if the claim does not hold.
    """

    text: str
    score: str
    of: Selector = field(default_factory=dict)
    below: float | Labels | None = None
    above: float | Labels | None = None
    not_below: float | Labels | None = None
    not_above: float | Labels | None = None
    log: bool = False
    why: str = ""

    def __post_init__(self) -> None:
        if sum(getattr(self, relation) is not None for relation in RELATIONS) != 1:
            raise ValueError(f"a claim takes exactly one of {', '.join(RELATIONS)}.")

    @property
    def relation(self) -> str:
        return next(relation for relation in RELATIONS if getattr(self, relation) is not None)

    @property
    def other(self) -> float | Labels:
        return getattr(self, self.relation)


@dataclass(frozen=True)
class Chart:
    """`y` against `x`, in a colour for each value of `hue` and a panel for each value of `panels`.

    Args:
        y: A column, or several to be told apart by colour.
        table: Take the columns from this CSV file of each trial, or from its `tensorboard` curves, not from its scores.
        picture: Show this figure of the first selected trial, and draw nothing.
        marks: Levels to mark on the y axis, by name.
    """

    y: str | list[str] = ""
    x: str = ""
    hue: str | None = None
    panels: str | None = None
    of: Selector = field(default_factory=dict)
    table: str | None = None
    picture: str | None = None
    log: Literal["", "x", "y", "xy"] = ""
    marks: dict[str, float] = field(default_factory=dict)
    title: str = ""

    def __post_init__(self) -> None:
        if not (self.picture or (self.x and self.y)):
            raise ValueError("a figure takes `x` and `y`, or `picture`.")

    @property
    def ys(self) -> list[str]:
        return [self.y] if isinstance(self.y, str) else self.y


@dataclass(frozen=True)
class Range:
    """The values that a search draws a setting from: whole numbers if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 if log is true.")


@dataclass(frozen=True)
class Search:
    """Settings drawn by Optuna, `trials` times in each condition.

    Args:
        space: For each setting, a `Range` or a list of choices.
        score, mode: What makes a draw good. `mode` may be left out where the score's name tells it.
        keep: How many of the best draws stand for their condition in claims and figures.
    """

    space: Any
    trials: int = 20
    method: Literal["tpe", "random"] = "tpe"
    score: str = "val/loss"
    mode: Mode | None = None
    keep: int = 1

    def __post_init__(self) -> None:
        if min(self.trials, self.keep) < 1 or not self.space:
            raise ValueError("a search needs a `space`, and `trials` and `keep` of at least 1.")
        if re.search("(?<![a-z])(test|baseline)", self.score.lower()):  # baselines are scored on test data
            raise ValueError("settings chosen by a test score would flatter it. Give a validation score.")

    @property
    def sign(self) -> int:
        """The factor that turns the score into a cost, of which less is better."""
        return -1 if self.mode == "max" else 1


@dataclass(frozen=True)
class Section:
    """The keys of a study's file, or of each of its `parts`, for which the file's own keys are the defaults."""

    experiment: str | None = None
    probe: str | None = None
    seeds: int | list[int] | None = None
    settings: Any = None
    vary: Any = None
    search: Any = None
    claims: Any = None
    figures: Any = None

    def __post_init__(self) -> None:
        if not (self.experiment or self.probe):
            raise ValueError("name an `experiment` to train, a `probe` to measure with, or both.")


@dataclass(frozen=True)
class Trial:
    """One training run, one use of a probe, or the one and then the other."""

    folder: Path  # within the study's
    labels: Labels
    experiment: Settings | None
    probe: Settings | None  # its class and arguments
    code: list[str]  # the folders of the user's own classes
    seed: int = 0

    def with_settings(self, settings: Settings) -> Trial:
        for_probe = {key.removeprefix(PROBE): value for key, value in settings.items() if key.startswith(PROBE)}
        for_experiment = {key: value for key, value in settings.items() if not key.startswith(PROBE)}
        return replace(
            self,
            experiment=self.experiment and layered(self.experiment, overrides=for_experiment),
            probe=self.probe and self.probe | {"init_args": self.probe["init_args"] | for_probe},
        )

    def repeated(self, seeds: list[int]) -> list[Trial]:
        return [replace(self, folder=self.folder / f"seed_{seed}", seed=seed) for seed in seeds]


@dataclass(frozen=True)
class Part:
    """One experiment or probe with what is varied in it, and the claims and figures about its results."""

    name: str
    axes: dict[str, list[Label]]
    conditions: list[Trial]  # one for each combination of the axes' values, yet without seed or draw
    seeds: list[int]
    search: Search | None = None
    claims: list[Claim] = field(default_factory=list)
    charts: dict[str, Chart] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """A whole study, checked and ready to run."""

    name: str
    headline: str
    parts: list[Part]
    smoke: bool

    @property
    def size(self) -> int:
        return sum(len(p.conditions) * len(p.seeds) * (p.search.trials if p.search else 1) for p in self.parts)

    @property
    def conditions(self) -> list[Trial]:
        return [condition for part in self.parts for condition in part.conditions]


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()[:12]


def column(setting: str) -> str:
    """What results call a setting: `model.net.cell` is `cell`."""
    return setting.rpartition(".")[2]


def file_name(label: object) -> str:
    return re.sub(r"[^\w.+-]+", "_", str(label))[:_LONGEST_NAME] or "_"


def read_plan(
    name: str | Path, configs: Sequence[str | Path] = (), overrides: Settings | None = None, seeds: int | None = None
) -> Plan:
    """Configs and overrides change all but what is varied. The config `smoke` leaves one seed and two draws."""
    file = find("study", name).absolute()
    content, smoke = read_yaml(file), "smoke" in configs
    sections = _mapping(content.pop("parts", None), "parts") or {file.stem: {}}
    reader = _Reader(file.parent, configs, overrides or {}, seeds if seeds is not None else 1 if smoke else None, smoke)
    parts = []
    for title, section in sections.items():
        section = _mapping(section, title)
        settings = _mapping(content.get("settings"), "settings") | _mapping(
            section.get("settings"), f"{title}.settings"
        )
        parts.append(reader.part(str(title), _filled(Section, content | section | {"settings": settings}, title)))
    plan = Plan(file.stem, headline(file), parts, smoke)
    conditions = plan.conditions
    _check_distinct([str(condition.folder).casefold() for condition in conditions], "folder")
    for condition in conditions:
        _check_one_process(condition.experiment["trainer"] if condition.experiment else {})
    _check_taken(reader.overrides, any(c.experiment for c in conditions), any(c.probe for c in conditions))
    return plan


@dataclass(frozen=True)
class _Reader:
    """Turns each section of the file into a `Part`, under the command line's settings."""

    home: Path  # of the study's file
    configs: Sequence[str | Path]
    overrides: Settings
    seeds: int | None
    smoke: bool

    def part(self, name: str, section: Section) -> Part:
        axes = [_axis(str(key), values, name) for key, values in _mapping(section.vary, f"{name}.vary").items()]
        search = _search(section.search, f"{name}.search")
        if search and self.smoke:
            search = replace(search, trials=min(search.trials, _SMOKE_DRAWS))
        space = list(search.space) if search else []
        _check_distinct([*_OWN_COLUMNS, *(axis for axis, _ in axes), *map(column, space)], "column of results")
        varied = [*space, *(key for _, levels in axes for settings in levels.values() for key in settings)]
        _check_taken([*section.settings, *varied], bool(section.experiment), bool(section.probe))
        for key in set(varied) & {key.replace(".init_args", "") for key in flatten(self.overrides)}:
            raise UserError(f"The study varies {key}, so a flag cannot set it. Copy the study's file and edit that.")

        given = next(seeds for seeds in (self.seeds, section.seeds, 1 if search else _SEEDS) if seeds is not None)
        seeds = range(given) if isinstance(given, int) else list(dict.fromkeys(given))
        size = math.prod(len(levels) for _, levels in axes) * len(seeds) * (search.trials if search else 1)
        if not 0 < size <= MOST_TRIALS:
            raise UserError(f"`{name}` asks for {size} trials. Give it from 1 to {MOST_TRIALS}.")

        base = self._base(name, section)
        values = {axis: list(levels) for axis, levels in axes}
        conditions = []
        for combination in itertools.product(*(levels.items() for _, levels in axes)):
            labels = dict(zip(values, (label for label, _ in combination), strict=True))
            folder = base.folder / ",".join(f"{file_name(axis)}={file_name(label)}" for axis, label in labels.items())
            trial = replace(base, labels=labels, folder=folder)
            for _, settings in combination:
                trial = trial.with_settings(settings)
            conditions.append(trial)
        return Part(name, values, conditions, list(seeds), search, *_claims_and_charts(section, values, name))

    def _base(self, name: str, section: Section) -> Trial:
        code, experiment = [str(self.home), str(Path.cwd())], None
        if section.experiment:
            beside = self.home / section.experiment
            experiment = compose(beside if beside.is_file() else section.experiment)
            if experiment["trainer"]["accelerator"] == "auto":  # many small trials do better on a core each
                experiment["trainer"]["accelerator"] = "cpu"
            code = experiment["code"] = list(dict.fromkeys([*experiment["code"], *code]))
        probe = {"class_path": section.probe, "init_args": {}} if section.probe else None
        folder = Path("trials", file_name(name).replace(".", "_"))
        trial = Trial(folder, {}, experiment, probe, code).with_settings(section.settings)
        configured = trial.experiment and layered(trial.experiment, self.configs)
        return replace(trial, experiment=configured).with_settings(self.overrides)


def _axis(key: str, values: Any, part: str) -> tuple[str, dict[Label, Settings]]:
    """A setting with a list of values, or a name with labelled groups of settings."""
    where = f"{part}.vary.{key}"
    if isinstance(values, dict):
        return key, {
            _typed(label, Label, where): _mapping(group, f"{where}.{label}") for label, group in values.items()
        }
    if not isinstance(values, list) or any(isinstance(value, dict) for value in values):
        raise UserError(f"`{where}` takes a list of plain values, or labelled settings: `label: {{setting: value}}`.")
    return column(key), {_label(value, where): {key: value} for value in values}


def _label(value: Any, where: str) -> Label:
    """`null` is called none, and the list [64, 32] is called 64-32."""
    if isinstance(value, list):
        return "-".join(map(str, value)) or "empty"
    return "none" if value is None else _typed(value, Label, where)


def _search(given: Any, where: str) -> Search | None:
    if given is None:
        return None
    search, space = _filled(Search, given, where), {}
    for key, values in _mapping(search.space, f"{where}.space").items():
        place = f"{where}.space.{key}"
        is_choices = isinstance(values, list) and values
        space[str(key)] = _typed(values, list[Label], place) if is_choices else _filled(Range, values, place)
    return replace(search, space=space, mode=search.mode or best_at(search.score, f"{where}.mode"))


def _claims_and_charts(
    section: Section, axes: dict[str, list[Label]], part: str
) -> tuple[list[Claim], dict[str, Chart]]:
    if not isinstance(section.claims, list | None):
        raise UserError(f"`{part}.claims` is a list: begin each claim with a dash.")
    claims = [_filled(Claim, claim, f"{part}.claims") for claim in section.claims or []]
    figures = _mapping(section.figures, f"{part}.figures")
    charts = {str(name): _filled(Chart, chart, f"{part}.figures.{name}") for name, chart in figures.items()}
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
    trainer = _mapping(trainer, "trainer")
    devices = trainer.get("devices", 1)
    if trainer.get("strategy", "auto") != "auto" or str(len(devices) if isinstance(devices, list) else devices) != "1":
        raise UserError("A trial runs in one process, on one device. Spread a study with --jobs or --dask, not ddp.")


def _check_taken(keys: Iterable[str], has_experiment: bool, has_probe: bool) -> None:
    for key in keys:
        if key == "seed":
            raise UserError("A study sets each trial's `seed` itself. Give `seeds` a count or a list.")
        if not (has_probe if str(key).startswith(PROBE) else has_experiment):
            raise UserError(f"Nothing takes the setting {key!r}: those of a probe, and only those, begin `{PROBE}`.")


def _filled[T](cls: type[T], given: Any, where: str) -> T:
    """A section of the file, with its keys and the types of its values checked."""
    given, hints = _mapping(given, where), get_type_hints(cls)
    for name in given.keys() - hints.keys():
        raise unknown(f"`{where}` key", name, hints)
    for needed in fields(cls):  # type: ignore[arg-type]
        if needed.name not in given and needed.default is MISSING and needed.default_factory is MISSING:
            raise UserError(f"`{where}` needs `{needed.name}`.")
    values = {name: _typed(value, hints[name], f"{where}.{name}") for name, value in given.items()}
    return construct(cls, values, where)


def _typed(value: Any, hint: Any, where: str) -> Any:
    return value if hint is Any else Builder(trusted=False).value(value, hint, where)[0]


def _mapping(given: Any, where: str) -> dict[Any, Any]:
    if not isinstance(given, dict | None):
        raise UserError(f"`{where}` holds lines of `name: value`; got {given!r}.")
    return given or {}
