"""The run folder: claiming one, and the files in it."""

import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from lstmlab.errors import UserError
from lstmlab.files import replacing, write_text
from lstmlab.migrations import upgrade_settings
from lstmlab.training.settings import Settings, portable, read_yaml

FORMAT = 2  # of run folders and checkpoints


def check_format(found: object, path: Path) -> None:
    if found is None:
        raise UserError(f"{path} is cut short, or is not from an lstmlab run: it has no format number.")
    if found not in range(1, FORMAT + 1):
        raise UserError(
            f"{path} has format {found!r}, and this lstmlab reads formats up to {FORMAT}. "
            "If a newer lstmlab wrote it, upgrade."
        )


def check_unused(out: Path | None) -> None:
    if out is not None and out.exists() and (out.is_file() or any(_visible(out))):
        raise UserError(f"{out} is not empty. Give --out a new folder, or continue a run with `lstmlab resume`.")


def _visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in folder.iterdir() if not entry.name.startswith("."))


def new_version(parent: Path) -> Path:
    """Make `parent/version_N`. Making a folder is atomic, so runs that start together get different numbers."""
    parent.mkdir(parents=True, exist_ok=True)
    taken = [entry.name.removeprefix("version_") for entry in parent.glob("version_*")]
    numbers = count(max((int(number) + 1 for number in taken if number.isdecimal()), default=0))
    while True:
        path = parent / f"version_{next(numbers)}"
        try:
            path.mkdir()
            return path
        except FileExistsError:
            continue


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, settings: Settings, out: Path | None) -> Self:
        folder = cls(out or new_version(Path("runs") / Path(str(settings["name"])).name))
        folder.path.mkdir(parents=True, exist_ok=True)
        with folder.locked():
            check_unused(folder.path)
            folder.write_settings(settings)
        return folder

    @classmethod
    def open(cls, path: str | Path) -> Self:
        folder = cls(Path(path))
        if not folder.config.is_file():
            inside = sorted(str(config.parent) for config in folder.path.glob("*/config.yaml"))
            hint = f"Choose from: {', '.join(inside)}." if inside else "`lstmlab train` prints its run's path."
            raise UserError(f"{path} is not a run folder: it has no config.yaml. {hint}")
        return folder

    def copy_to(self, out: Path) -> Self:
        check_unused(out)
        with self.locked() if os.access(self.path, os.W_OK) else nullcontext():
            for file in [entry for entry in self.path.rglob("*") if entry.is_file()]:
                with replacing(out / file.relative_to(self.path)) as scratch:
                    shutil.copyfile(file, scratch)  # without its permissions: a read-only run's copy must be writable
        return type(self)(out)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other lstmlab processes from writing here. The lock ends with the process, however that ends."""
        try:
            lock = FileLock(self.path / ".lock", blocking=False).acquire()
        except Timeout:
            raise UserError(f"Another process is working in {self.path}. Wait for it, or stop it.") from None
        with lock:
            yield

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def leader(self) -> Path:
        """Where training keeps its best epoch so far. A finished run keeps `best` until a resumed one finishes too."""
        challenger = self.best.with_name("challenger.ckpt")
        return challenger if challenger.exists() or self.metrics.exists() else self.best

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    def read_settings(self) -> Settings:
        settings = read_yaml(self.config)
        check_format(settings.get("format"), self.config)
        return upgrade_settings(settings)

    def write_settings(self, settings: Settings) -> None:
        stored = portable(settings, self.path) | {"format": FORMAT}
        write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))

    def read_metrics(self) -> dict[str, float]:
        """Empty until the run has been tested."""
        try:
            stored = json.loads(self.metrics.read_bytes()) if self.metrics.exists() else {}
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged. `lstmlab test` writes it again.") from error
        return {name: math.nan if value is None else value for name, value in stored.items()}

    def write_metrics(self, metrics: dict[str, float]) -> None:
        stored = {name: value if math.isfinite(value) else None for name, value in metrics.items()}  # JSON has no NaN
        write_text(self.metrics, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
