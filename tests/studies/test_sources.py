"""Which edits make a condition's trials stale."""

from pathlib import Path

import pytest

from lstmlab.studies.reading import read_study
from lstmlab.studies.sources import source_digests

FILES = {
    "study.yaml": """
experiment: cnn_folder
settings: {data.path: pictures, data.extra: rows.csv, data.column: runs, trainer.logger.save_dir: logs}
vary: {model.net.cell: [lstm, mine.cells.Cell]}
""",
    "mine/cells.py": "import torch\nfrom . import gates\nfrom .deep.shapes import SHAPE",
    "mine/gates.py": "def gate():\n    import constants, mine.cells",
    "mine/deep/__init__.py": "",
    "mine/deep/shapes.py": "TABLE = Path(__file__).with_name('shapes.csv')",
    "constants.py": "not Python (",
} | dict.fromkeys(["mine/deep/shapes.csv", "mine/unused.py", "rows.csv", "pictures/cat/1.png", "runs/a", "logs/a"], "")


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        *((file, [False, True]) for file in FILES if file.startswith(("mine", "constants")) and "unused" not in file),
        *((file, [True, True]) for file in ("rows.csv", "pictures/cat/1.png", "pictures/cat/new.png")),
        *((file, [False, False]) for file in ("mine/unused.py", "runs/a", "logs/a", "notes.txt")),
    ],
)
def test_an_edit_touches_the_conditions_that_use_the_file(edited, stale, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    conditions = read_study("study.yaml").conditions
    before = source_digests(conditions)
    Path(edited).write_text(FILES.get(edited, "") + "\n")
    assert [old != new for old, new in zip(before, source_digests(conditions), strict=True)] == stale
