"""The run folder: claiming one, the files in it, and whether it is the user's own."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout
from platformdirs import user_state_path

from lstmlab.errors import UserError
from lstmlab.files import replacing, write_text
from lstmlab.migrations import upgrade_settings
from lstmlab.training.settings import Settings, check_sections, portable, read_yaml

FORMAT = 2  # of run folders and checkpoints
_LOCK = ".lock"


def check_format(found: object, path: Path) -> None:
    if found is None:
        raise UserError(f"{path} is cut short, or is not from an lstmlab run: it has no format number.")
    if not (isinstance(found, int) and 0 < found <= FORMAT):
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
    """The files of one run."""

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
        self.check_contained()
        with self.locked() if os.access(self.path, os.W_OK) else nullcontext():
            # Windows lets no one read a file that is locked.
            for file in [entry for entry in self.path.rglob("*") if entry.is_file() and entry.name != _LOCK]:
                with replacing(out / file.relative_to(self.path)) as scratch:
                    shutil.copyfile(file, scratch)  # without its permissions: a read-only run's copy must be writable
        return type(self)(out)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other lstmlab processes from writing here. The lock ends with the process, however that ends."""
        self.check_contained()
        try:
            lock = FileLock(self.path / _LOCK, blocking=False).acquire()
        except Timeout:
            raise UserError(f"Another process is working in {self.path}. Wait for it, or stop it.") from None
        with lock:
            yield

    def wait(self) -> None:
        """Return once the process that holds the lock has let it go."""
        if (self.path / _LOCK).exists():
            with FileLock(self.path / _LOCK):
                pass

    def check_contained(self) -> None:
        """Refuse a folder in which writing a file would change something outside it."""
        root = os.path.realpath(self.path)
        for entry in chain(self.path.glob("*"), self.figures.glob("*"), self.best.parent.glob("*")):
            is_special = entry.exists() and not (entry.is_file() or entry.is_dir())
            if is_special or not Path(os.path.realpath(entry)).is_relative_to(root):
                raise UserError(
                    f"{entry} is a link that leads out of its run folder, or is no ordinary file, and lstmlab writes "
                    "nothing outside a run. Remove it, or put a copy of its target in its place."
                )

    def mark_own(self, settings: Settings) -> None:
        """Record that this user trained this run, in this place, with these classes, so that it needs no `--trust`.

        The record is kept in the user's state folder, where the sender of a run cannot forge it.
        """
        with suppress(OSError):  # without the record, the user is asked for --trust
            record = self._record(settings)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()

    def is_own(self, settings: Settings) -> bool:
        return self._record(settings).exists()

    def _record(self, settings: Settings) -> Path:
        identity = repr([self.path.resolve(), *(settings.get(name) for name in ("code", "model", "data", "trainer"))])
        return user_state_path("lstmlab") / "own-runs" / hashlib.sha256(identity.encode()).hexdigest()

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
    def best_so_far(self) -> Path:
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
        check_sections(settings)
        return upgrade_settings(settings)

    def write_settings(self, settings: Settings, note: str = "") -> None:
        stored = portable(settings, self.path) | {"format": FORMAT}
        comment = f"# {''.join(filter(str.isprintable, note))}\n" if note else ""
        write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True) + comment)

    def read_metrics(self) -> dict[str, float]:
        """Empty until the run has been tested."""
        try:
            stored = json.loads(self.metrics.read_bytes()) if self.metrics.is_file() else {}
            return {name: math.nan if value is None else value + 0 for name, value in stored.items()}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{self.metrics} is damaged. `lstmlab test` writes it again.") from error

    def write_metrics(self, metrics: dict[str, float]) -> None:
        stored = {name: value if math.isfinite(value) else None for name, value in metrics.items()}  # JSON has no NaN
        write_text(self.metrics, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
