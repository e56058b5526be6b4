"""Real DDP on gloo, over loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
from processes import free_port, start, status, two_nodes
from samples import checkpoint, metrics, same_weights

# An odd batch size gives the ranks uneven parts.
BP = "train bp_digits --trainer.max_epochs 3 --data.batch_size 167 --model.optimization.algorithm sgd"


def test_two_processes_train_what_one_does(command):
    command(f"{BP} --out one")
    done = subprocess.run(
        [sys.executable, "-m", "lstmlab", *BP.split(), "--config", "ddp"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("epoch 1 ") == done.stdout.count("Run: ") == 1
    (run,) = Path("runs/bp_digits").iterdir()
    same_weights("one", run, tolerance=1e-6)
    assert metrics(run) == pytest.approx(metrics("one"), rel=1e-5)


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_nodes_train_what_one_process_does(launcher, command):
    line = "train lstm_sine --trainer.max_epochs 2 --data.points 400 --data.batch_size 57 --model.net.cell nfg"
    line += " --model.net.hidden_size 8 --model.optimization.algorithm sgd"
    command(f"{line} --out one")
    assert two_nodes(line, launcher) == [0, 0]
    (run,) = Path("runs/lstm_sine").iterdir()
    same_weights("one", run, tolerance=1e-6)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_dead_rank_ends_the_run_and_it_resumes(rank, command):
    line = "train cnn_digits --model.net.widths [4] --trainer.max_epochs 3 --trainer.limit_train_batches 3"
    kill = f"--trainer.callbacks '[{{class_path: probes.Signal, init_args: {{step: 5, rank: {rank}}}}}]'"
    assert two_nodes(f"{line} --out straight") == [0, 0]
    assert 0 not in two_nodes(f"{line} {kill} --out killed")
    assert two_nodes("resume killed") == [0, 0]
    same_weights("straight", "killed")


def test_all_ranks_stop_early_together(command):
    assert two_nodes(f"{BP} --selection.goal 100 --out run") == [0, 0]
    assert checkpoint("run")["epoch"] == 0


def test_every_rank_has_a_say_in_the_best_epoch(command):
    Path("uneven.yaml").write_text("model: {class_path: probes.Uneven}\ntrainer: {max_epochs: 3}\n")
    assert two_nodes("train uneven.yaml --out run") == [0, 0]
    assert checkpoint("run", "best")["epoch"] == 1


@pytest.mark.parametrize("rank", [0, 1])
def test_sigterm_ends_every_rank(rank, command):
    stop = f"--trainer.callbacks '[{{class_path: probes.Signal, init_args: {{step: 9, rank: {rank}, name: SIGTERM}}}}]'"
    statuses = two_nodes(f"{BP} {stop} --out run")
    assert statuses[rank] == 143 and 0 not in statuses and checkpoint("run")["epoch"] == 0


def test_one_process_prepares_the_data_and_all_split_it_alike(command):
    Path("split.yaml").write_text("model: probes.Remembering\ndata: probes.RandomlySplit\ntrainer: {max_epochs: 1}")
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    line = "train split.yaml --config ddp --out run"
    started = [start(line, **shared, TORCHELASTIC_RUN_ID="test", RANK=rank, LOCAL_RANK=rank) for rank in "01"]
    assert list(map(status, started)) == [0, 0]
    calls = Path("calls.txt").read_text().split()
    assert calls[:3] == ["prepare_data", "fit", "fit"] and calls.count("prepare_data") == 1
    assert metrics("run")["test/seen"] == 0
