"""A study's folder: claiming a new one, or going on in one whose trials would still come out the same."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lstmlab.errors import UserError
from lstmlab.files import write_text
from lstmlab.studies.plan import Study, digest
from lstmlab.studies.record import is_settled
from lstmlab.studies.sources import source_digests
from lstmlab.training.folder import RunFolder, new_version

PLAN, REPORT = "plan.json", "report.md"
_SETTINGS = "the settings"
Plan = dict[str, dict[str, str]]  # for each condition's folder, a digest of each thing that decides the results in it


@contextmanager
def working_in(study: Study, out: Path | None) -> Iterator[Path]:
    """Hold `out`, or else an unfinished run of the study, or else a new folder."""
    plan, home = _plan(study), Path("runs", "studies", study.name)
    folder = out or _unfinished(home, study.name, plan) or new_version(home)
    folder.mkdir(parents=True, exist_ok=True)
    with RunFolder(folder).locked():
        _check(folder, study.name, plan)
        stored = {"name": study.name, "conditions": _stored(folder, study.name) | plan}
        write_text(folder / PLAN, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")
        (folder / REPORT).unlink(missing_ok=True)
        yield folder


def check_out(study: Study, out: Path | None) -> None:
    """What `working_in` would refuse, found without waiting for torch."""
    if out and out.exists():
        _check(out, study.name, _plan(study))


def changed_meanwhile(study: Study, folder: Path) -> str:
    """A warning for the report, if code or data was edited while the trials ran."""
    change = _change(folder, study.name, _plan(study))
    return change and f"Warning: {change} That was during this run, so trials may have met either version."


def _plan(study: Study) -> Plan:
    """A search is no part of it: a draw's folder is named for its values."""
    plan = {}
    for condition, sources in zip(study.conditions, source_digests(study.conditions), strict=True):
        settings = digest(condition.experiment and condition.experiment | {"code": None}, condition.probe)
        plan[condition.folder.as_posix()] = {_SETTINGS: settings} | sources
    return plan


def _unfinished(home: Path, name: str, plan: Plan) -> Path | None:
    """The latest run with these settings, if it has no report and its code and data are unchanged."""
    for file in sorted(home.glob(f"*/{PLAN}"), key=lambda file: file.stat().st_mtime, reverse=True):
        folder, stored = file.parent, _stored(file.parent, name)
        if all(stored.get(condition, {}).get(_SETTINGS) == plan[condition][_SETTINGS] for condition in plan):
            if (folder / REPORT).exists():
                return None
            if change := _change(folder, name, plan):
                print(f"Not continuing {folder}: {change}")
            return None if change else folder
    return None


def _check(folder: Path, name: str, plan: Plan) -> None:
    if (folder.is_file() or any(folder.glob("[!.]*"))) and not _stored(folder, name):
        raise UserError(f"{folder} is not empty, and is no folder of the study {name}. Give --out a new folder.")
    if change := _change(folder, name, plan):
        raise UserError(f"Cannot continue {folder}: {change} Give --out a new folder, or move those trials away.")


def _change(folder: Path, name: str, plan: Plan) -> str:
    """What has changed for the conditions that hold results or checkpoints, in words; empty if nothing has."""
    stale = {}
    for condition, digests in _stored(folder, name).items():
        changed = [source for source, old in digests.items() if plan.get(condition, digests).get(source) != old]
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


def _stored(folder: Path, name: str) -> Plan:
    """Empty unless the folder is one of the study of this name."""
    try:
        stored = json.loads((folder / PLAN).read_bytes())
        return {key: dict(digests) for key, digests in stored["conditions"].items()} if stored["name"] == name else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}
