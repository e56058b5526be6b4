"""Training in mixed precision, on a GPU if there is one."""

import math

import pytest
import torch
from samples import metrics

from lstmlab.nn.compiler import backends

GPU = torch.cuda.is_available()


@pytest.mark.filterwarnings("error:.*reference loop")
@pytest.mark.parametrize("cell", ["lstm", "peephole"] if GPU else ["lstm"])  # cuDNN, and the generated kernels
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"] if GPU else ["bf16-mixed"])
@pytest.mark.parametrize("name", ["lstm_sine", "lstm_digits", "lstm_text", "forecast"] if GPU else ["lstm_digits"])
def test_it_trains_as_in_full_precision(command, monkeypatch, name, precision, cell):
    monkeypatch.setattr(backends, "UNPROVEN", set())
    for run in ["32-true", precision]:
        command(f"train {name} --config smoke --model.net.cell {cell} --trainer.precision {run} --out {run}")
    full, mixed = metrics("32-true"), metrics(precision)
    score = "test/mae" if name == "forecast" else "test/loss"
    assert math.isclose(mixed[score], full[score], rel_tol=0.2)
