"""A study's folder: claiming a new one, or going on in one that holds the same study."""

import json
from pathlib import Path

from lstmlab.analysis.studies.plan import Study
from lstmlab.errors import UserError
from lstmlab.files import write_text
from lstmlab.runs.folder import new_version

PLAN, REPORT = "plan.json", "report.md"


def choose_folder(study: Study, out: Path | None) -> Path | None:
    """`out` if it is free or holds this study; else an interrupted run of the study; else None, for a new folder."""
    if out is None:
        interrupted = (path.parent for path in sorted(_home(study).glob(f"*/{PLAN}"), reverse=True))
        same = {"name": study.name, "conditions": study.fingerprints()}
        return next((path for path in interrupted if not (path / REPORT).exists() and _stored(path) == same), None)
    if out.is_file() or any(out.glob("[!.]*")):
        stored, planned = _stored(out), study.fingerprints()
        if stored.get("name") != study.name:
            raise UserError(f"{out} is not empty, and is no folder of the study {study.name}. Give --out a new folder.")
        for condition, fingerprint in stored["conditions"].items():
            if (out / condition).exists() and planned.get(condition) != fingerprint:
                raise UserError(
                    f"{out} holds {study.name} with other settings (in {condition}). Give --out a new folder, or "
                    "repeat the file and flags that it was run with."
                )
    return out


def new_folder(study: Study) -> Path:
    return new_version(_home(study))


def write_plan(study: Study, folder: Path) -> None:
    plan = {"name": study.name, "conditions": study.fingerprints()}
    write_text(folder / PLAN, json.dumps(plan, indent=2, ensure_ascii=False) + "\n")


def _home(study: Study) -> Path:
    return Path("runs", "studies", study.name)


def _stored(folder: Path) -> dict:
    try:
        return dict(json.loads((folder / PLAN).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
