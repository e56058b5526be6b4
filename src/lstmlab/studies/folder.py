"""A study's folder: each trial's record, and the digests that tell whether its trials would still come out the same."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal

from lstmlab.errors import UserError
from lstmlab.files import write_text
from lstmlab.studies.plan import Plan, Trial, digest
from lstmlab.training.folder import RunFolder, new_version
from lstmlab.training.settings import is_class_path

PLAN, REPORT, RECORD, CURVES = "plan.json", "report.md", "trial.json", "curves.csv"
_SETTINGS = "the settings"
_PACKAGE = Path(__file__).parents[1]
Digests = dict[str, dict[str, str]]  # for each condition's folder, a digest of each thing that decides its results


@dataclass(frozen=True)
class Record:
    """How a trial ended. Diverging is a result; failing is not, and is tried again when the study is continued."""

    status: Literal["finished", "diverged", "failed"]
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0  # of CPU time
    error: str = ""

    @staticmethod
    def read(folder: Path) -> Record | None:
        try:
            return Record(**json.loads((folder / RECORD).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:  # a damaged record is made again, from the checkpoint
            return None

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, json.dumps(asdict(self), indent=2) + "\n")


def is_settled(folder: Path) -> bool:
    """Whether a trial has its result."""
    record = Record.read(folder)
    return record is not None and record.status != "failed"


def has_begun(folder: Path) -> bool:
    return folder.exists() and Record.read(folder) is None


@contextmanager
def working_in(plan: Plan, out: Path | None, say: Callable[[str], None]) -> Iterator[Path]:
    """Hold `out`, or else an unfinished run of the study, or else a new folder."""
    digests, home = _digests(plan), Path("runs", "studies", plan.name)
    folder = out or _unfinished(home, plan.name, digests, say) or new_version(home)
    folder.mkdir(parents=True, exist_ok=True)
    with RunFolder(folder).locked():
        _check(folder, plan.name, digests)
        stored = {"name": plan.name, "conditions": _stored(folder, plan.name) | digests}
        write_text(folder / PLAN, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
        (folder / REPORT).unlink(missing_ok=True)
        yield folder


def check_out(plan: Plan, out: Path | None) -> None:
    """What `working_in` would refuse, found without waiting for torch."""
    if out and out.exists():
        _check(out, plan.name, _digests(plan))


def changed_meanwhile(plan: Plan, folder: Path) -> str:
    """A warning for the report, if code or data was edited while the trials ran."""
    change = _change(folder, plan.name, _digests(plan))
    return change and f"Warning: {change} That was during this run, so trials may have met either version."


def _unfinished(home: Path, name: str, digests: Digests, say: Callable[[str], None]) -> Path | None:
    """The latest run with these settings, if it has no report and its code and data are unchanged."""
    for file in sorted(home.glob(f"*/{PLAN}"), key=lambda file: file.stat().st_mtime, reverse=True):
        folder, stored = file.parent, _stored(file.parent, name)
        if all(stored.get(condition, {}).get(_SETTINGS) == digests[condition][_SETTINGS] for condition in digests):
            if (folder / REPORT).exists():
                return None
            if change := _change(folder, name, digests):
                say(f"Not continuing {folder}: {change}")
            return None if change else folder
    return None


def _check(folder: Path, name: str, digests: Digests) -> None:
    if (folder.is_file() or any(folder.glob("[!.]*"))) and not _stored(folder, name):
        raise UserError(f"{folder} is not empty, and is no folder of the study {name}. Give --out a new folder.")
    if change := _change(folder, name, digests):
        raise UserError(f"Cannot continue {folder}: {change} Give --out a new folder, or move those trials away.")


def _change(folder: Path, name: str, digests: Digests) -> str:
    """What has changed for the conditions that hold results or checkpoints, in words; empty if nothing has."""
    stale = {}
    for condition, stored in _stored(folder, name).items():
        changed = [source for source, old in stored.items() if digests.get(condition, stored).get(source) != old]
        if changed and _holds_work(folder / condition):
            stale[condition] = changed[0]
    if not stale:
        return ""
    first, *others = stale
    more = f" and {len(others)} more" if others else ""
    return f"{stale[first]} changed since the trials in {first}{more} began."


def _holds_work(condition: Path) -> bool:
    trials = (*condition.glob("seed_*"), *condition.glob("draw_*/seed_*"))
    return any(is_settled(trial) or RunFolder(trial).last.exists() for trial in trials)


def _stored(folder: Path, name: str) -> Digests:
    """Empty unless the folder is one of the study of this name."""
    try:
        stored = json.loads((folder / PLAN).read_bytes())
        return {key: dict(digests) for key, digests in stored["conditions"].items()} if stored["name"] == name else {}
    except OSError, ValueError, TypeError, KeyError:
        return {}


def _digests(plan: Plan) -> Digests:
    """A search's draws need none: each one's folder is named for its values."""
    own = {"lstmlab's own code": digest([_digest(file) for file in sorted(_PACKAGE.rglob("*.py"))])}
    sources_once, digests = cache(_sources), {}
    for condition in plan.conditions:
        found = {_SETTINGS: digest(condition.experiment and condition.experiment | {"code": None}, condition.probe)}
        for text in named_by(condition):
            found |= sources_once(text, tuple(condition.code))
        digests[condition.folder.as_posix()] = found | own
    return digests


def named_by(condition: Trial) -> list[str]:
    """The settings that may name code or data. Paths among the Trainer's are left out: loggers write there."""
    experiment = condition.experiment or {}
    classes = [text for text in _texts(experiment.get("trainer")) if is_class_path(text) and not Path(text).exists()]
    return [*_texts([experiment.get("model"), experiment.get("data"), condition.probe]), *classes]


def _texts(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _texts(value)
    elif isinstance(settings, str):
        yield settings


def _sources(setting: str, code: tuple[str, ...]) -> dict[str, str]:
    """Digests of the file or folder that a setting names or, for a class of the user's, of the Python files by it."""
    with suppress(OSError, ValueError, RuntimeError):  # most text is no path
        path = Path(setting).expanduser()
        if (path.is_file() or path.is_dir()) and not Path("runs").resolve().is_relative_to(path.resolve()):
            return {setting: _digest(path)}
    top, _, name = setting.partition(".")
    if top == "__main__":  # a notebook's class has no file, and each definition of it counts as a change
        return {setting: digest(id(getattr(sys.modules[top], name, None)))}
    module = PathFinder.find_spec(top, [*sys.path, *code]) if is_class_path(setting) and top != "lstmlab" else None
    if module is None:
        return {}
    place = Path(next(iter(module.submodule_search_locations or [module.origin or ""])))
    if place.parent.name in ("site-packages", "dist-packages"):
        return {}
    packages = [place, *(marker.parent for marker in place.parent.glob("*/__init__.py"))]
    files = [*place.parent.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
    return {file.relative_to(place.parent).as_posix(): _digest(file) for file in sorted(files) if file.is_file()}


def _digest(path: Path) -> str:
    """Of a file's bytes. A folder may be vast, so there the names, sizes and times of its files stand for them."""
    if path.is_dir():
        files = [file for file in sorted(path.rglob("[!.]*")) if file.is_file() and file.suffix != ".pyc"]
        return digest([(str(file.relative_to(path)), file.stat().st_size, file.stat().st_mtime) for file in files])
    with path.open("rb") as file:
        return digest(hashlib.file_digest(file, "sha256").hexdigest())
