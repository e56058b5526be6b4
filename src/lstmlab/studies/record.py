"""How a trial ended, as its folder keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from lstmlab.files import write_text

RECORD = "trial.json"


@dataclass(frozen=True)
class Record:
    """Diverging is a result. Failing is not, so a failed trial is tried again when its study is continued."""

    status: Literal["finished", "diverged", "failed"]
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0  # of CPU time
    error: str = ""

    @staticmethod
    def read(folder: Path) -> "Record | None":
        try:
            return Record(**json.loads((folder / RECORD).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):  # a damaged record is made again, from the checkpoint
            return None

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, json.dumps(asdict(self), indent=2) + "\n")


def is_settled(folder: Path) -> bool:
    record = Record.read(folder)
    return record is not None and record.status != "failed"


def has_begun(folder: Path) -> bool:
    return folder.exists() and Record.read(folder) is None
