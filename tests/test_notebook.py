"""The notebook runs from top to bottom, and shows what its text says."""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "tour.ipynb"


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_tour(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tour = ModuleType("__main__")  # as in Jupyter: the main module, with no file behind it
    monkeypatch.setitem(sys.modules, "__main__", tour)
    for cell in json.loads(NOTEBOOK.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), vars(tour))

    for run in (tour.sine, tour.mine):
        assert run.metrics["test/rollout_rmse"] < run.metrics["baseline/last_value/rollout_rmse"] / 2
    assert isinstance(tour.mine.model.net.recurrent.cell, tour.OneGate)
    last_years = tour.past["sales"].to_numpy()[-12:]
    errors = [(tour.forecast["actual"] - guess).abs().mean() for guess in (tour.forecast["forecast"], last_years)]
    assert errors[0] < errors[1]
