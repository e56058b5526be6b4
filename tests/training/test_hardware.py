"""The choice of devices, on a machine whose GPUs and SLURM variables are made up."""

import shutil
from pathlib import Path

import processes
import pytest
import torch
from lightning_fabric.accelerators.cuda import _check_cuda_matmul_precision
from samples import checkpoint, metrics, same_weights
from second_device import on_second_device

from lstmlab import UserError
from lstmlab.training.hardware import on_one_device, placed

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NTASKS": "4", "SLURM_NNODES": "1"}
SBATCH |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}


@pytest.fixture
def cards(monkeypatch):
    """The compute capability of each of four GPUs."""
    capabilities = [(8, 6)] * 4
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "compute_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[getattr(gpu, "index", gpu)])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "Card")
    return capabilities


@pytest.fixture
def plain(command):
    Path("plain.yaml").write_text("model: probes.Plain\ntrainer: {max_epochs: 2}\n")
    return "train plain.yaml"


@pytest.mark.parametrize(("devices", "first"), [("2,3", 2), ([3, 1], 3), (2, 0), ("auto", 0)])
def test_a_run_is_tested_on_the_first_of_its_gpus(devices, first, cards):
    assert on_one_device(placed({"devices": devices}))["devices"] == [first]


@pytest.mark.parametrize(("card", "used"), [((6, 1), "cpu"), ((7, 0), "cpu"), ((8, 9), "cuda"), ((12, 0), "cuda")])
def test_a_card_that_torch_has_no_kernels_for_is_left_with_a_message(card, used, cards, capsys):
    cards[0] = card
    assert placed({"devices": 1})["accelerator"] == used
    assert ("uses the CPU" in capsys.readouterr().err) == (used == "cpu")
    assert placed({"devices": [1]})["accelerator"] == "cuda"
    if used == "cpu":
        with pytest.raises(UserError, match="--config cpu"):
            placed({"accelerator": "cuda", "devices": 1})


def test_lightning_can_read_the_tf32_switch(cards):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        placed({"devices": 1})
        _check_cuda_matmul_precision(torch.device("cuda", 0))
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cuda.matmul.fp32_precision = "none"


def test_a_batch_script_without_srun_trains_and_ignores_another_runs_hpc_checkpoint(plain, command, monkeypatch):
    command(f"{plain} --out expected")
    command(f"{plain} --seed 1 --out other")
    shutil.copy("other/checkpoints/last.ckpt", "hpc_ckpt_1.ckpt")
    for name, value in SBATCH.items():
        monkeypatch.setenv(name, value)
    command(f"{plain} --out run")
    command("test run")
    same_weights("expected", "run")
    assert metrics("run") == metrics("expected")
    assert placed({"strategy": "ddp", "devices": "auto"})["devices"] == 2


def test_a_report_of_ones_own_gets_its_model_and_its_data_on_one_device(command):
    Path("own_report.py").write_text("""
import torch
from lstmlab.tasks.base import Report
from lstmlab.tasks.classification import Classification
class Task(Classification):
    def loss(self, batch):
        assert batch[0].device.type == self.device.type == "second"
        return super().loss(batch)
    def report(self, outputs, data):
        return Report({"test/own": float(self(data.splits.test[torch.arange(3)][0]).numpy().sum())})
""")
    line = "train bp_digits --config smoke --model own_report.Task --out run"
    assert processes.confined(line, on_second_device) == (0, "")
    assert processes.confined("resume run --trainer.max_epochs 2", on_second_device) == (0, "")
    assert "test/own" in metrics("run") and checkpoint("run")["epoch"] == 1
