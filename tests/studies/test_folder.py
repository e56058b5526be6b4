"""Which edits make a condition's trials stale."""

from pathlib import Path

import pytest

from lstmlab.studies.folder import _digests
from lstmlab.studies.plan import read_plan

STUDY = """
experiment: cnn_folder
settings: {data.path: pictures, data.extra: rows.csv, data.column: runs, trainer.logger.save_dir: logs}
vary: {model.net.cell: [lstm, mine.cells.Cell]}
"""
CODE = ["mine/cells.py", "mine/deep/shapes.py", "constants.py", "helpers/__init__.py", "helpers/gates.py"]
DATA = ["rows.csv", "pictures/cat/1.png"]
OTHERS = ["runs/a", "logs/a", "notes.txt", ".venv/lib/torch.py"]


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        *((file, [False, True]) for file in CODE),
        *((file, [True, True]) for file in [*DATA, "pictures/cat/new.png"]),
        *((file, [False, False]) for file in OTHERS),
    ],
)
def test_an_edit_touches_the_conditions_that_may_use_the_file(edited, stale, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text(STUDY)
    for file in map(Path, CODE + DATA + OTHERS):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    plan = read_plan("study.yaml")
    before = _digests(plan)
    Path(edited).write_text("\n")
    assert [digests != before[condition] for condition, digests in _digests(plan).items()] == stale
