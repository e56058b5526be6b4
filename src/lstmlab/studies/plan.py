"""The trials that a study asks for, as plain data."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lstmlab.studies.form import Chart, Claim, Label, Labels, Search
from lstmlab.training.settings import Settings, layered

PROBE = "probe."  # the prefix of a probe's settings


@dataclass(frozen=True)
class Trial:
    """One training run, one use of a probe, or the one and then the other."""

    folder: Path  # within the study's
    labels: Labels
    experiment: Settings | None
    probe: Settings | None  # its class and arguments
    code: list[str]  # the folders of the user's own classes
    seed: int = 0

    def with_settings(self, settings: Settings) -> "Trial":
        for_probe = {key.removeprefix(PROBE): value for key, value in settings.items() if key.startswith(PROBE)}
        for_experiment = {key: value for key, value in settings.items() if not key.startswith(PROBE)}
        return replace(
            self,
            experiment=self.experiment and layered(self.experiment, overrides=for_experiment),
            probe=self.probe and self.probe | {"init_args": self.probe["init_args"] | for_probe},
        )

    def repeated(self, seeds: list[int]) -> list["Trial"]:
        return [replace(self, folder=self.folder / f"seed_{seed}", seed=seed) for seed in seeds]


@dataclass(frozen=True)
class Part:
    name: str
    axes: dict[str, list[Label]]
    conditions: list[Trial]  # one for each combination of the axes' values, yet without seed or draw
    seeds: list[int]
    search: Search | None = None
    claims: list[Claim] = field(default_factory=list)
    charts: dict[str, Chart] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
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
    return re.sub(r"[^\w.+-]+", "_", str(label))[:60] or "_"
