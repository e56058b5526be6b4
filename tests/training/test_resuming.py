import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import processes
import pytest
from samples import checkpoint, labelled_rows, metrics, same_weights

# Dropout, augmentation, shuffling, batch norm and a schedule: everything that a resumed run must get right.
CNN = "train cnn_digits --model.net.widths [4] --trainer.max_epochs 4 --trainer.limit_train_batches 5"
CNN += " --trainer.limit_test_batches 0"  # figures would take most of the time


def signal_at(step, name="SIGKILL"):
    return f"--trainer.callbacks '[{{class_path: probes.Signal, init_args: {{step: {step}, name: {name}}}}}]'"


@pytest.fixture
def plain(command):
    Path("plain.yaml").write_text("model: {class_path: probes.Plain}\ntrainer: {max_epochs: 4}\n")
    return "train plain.yaml"


@pytest.mark.parametrize(("step", "name", "status"), [(2, "SIGKILL", -9), (12, "SIGKILL", -9), (7, "SIGTERM", 143)])
def test_a_killed_run_fails_and_resumes_to_the_weights_of_a_straight_one(step, name, status, command):
    command(f"{CNN} --out straight")
    assert processes.status(processes.start(f"{CNN} {signal_at(step, name)} --out killed")) == status
    assert not Path("killed/metrics.json").exists()
    command("resume killed")
    same_weights("straight", "killed")
    assert metrics("straight") == metrics("killed")


def test_kills_at_random_moments_change_nothing(command):
    longer = f"{CNN} --trainer.max_epochs 12 --trainer.limit_train_batches 2"
    command(f"{longer} --out straight")
    moments = random.Random(0)
    for line in [f"{longer} --out killed", *["resume killed"] * 4]:
        events = len(list(Path().glob("killed/events*")))
        process = processes.start(line)
        while process.is_alive() and len(list(Path().glob("killed/events*"))) == events:
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.12))
        process.kill()
        assert processes.status(process) in (0, -signal.SIGKILL)
    command("resume killed")
    same_weights("straight", "killed")


def test_a_plain_module_with_shuffling_loaders_resumes_exactly(plain, command):
    command(f"{plain} --out straight")
    command(f"{plain} --trainer.max_epochs 2 --out halves")
    command("resume halves --trainer.max_epochs 4")
    same_weights("straight", "halves")
    assert "val_loss" in metrics("halves")


def test_last_is_the_latest_epoch_and_a_copy_remembers_the_best(plain, command):
    command(f"{plain} --model.scores [3,1,2,2,2,2,2] --out run")
    assert (checkpoint("run", "best")["epoch"], checkpoint("run", "last")["epoch"]) == (1, 3)
    command("resume run --trainer.max_epochs 6 --out copy")
    assert (checkpoint("copy", "best")["epoch"], checkpoint("copy", "last")["epoch"]) == (1, 5)
    assert checkpoint("run", "last")["epoch"] == 3


def test_a_stopped_run_stays_stopped_until_it_gets_more_patience(plain, command):
    command(f"{plain} --model.scores [1,2,2,2,2,2,2,2,2,2] --trainer.max_epochs 9 --selection.patience 2 --out run")
    command("resume run")
    assert checkpoint("run")["epoch"] == 2
    command("resume run --selection.patience 4")
    assert checkpoint("run")["epoch"] == 4


def test_a_run_stops_at_its_goal(plain, command):
    command(f"{plain} --model.scores [3,1,0,0] --selection.goal 1.5 --out run")
    assert checkpoint("run")["epoch"] == 1


def test_a_flag_beats_the_checkpoint(plain, command):
    command(f"{plain} --trainer.max_epochs 1 --out run")
    command("resume run --trainer.max_epochs 2 --model.rate 0.8")
    assert checkpoint("run")["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.8 * 0.5**2)

    command("train bp_digits --config smoke --model.optimization.schedule constant --out task")
    command("resume task --trainer.max_epochs 2 --model.optimization.learning_rate 0.125")
    assert checkpoint("task")["optimizer_states"][0]["param_groups"][0]["lr"] == 0.125


def test_another_network_is_refused_and_the_run_is_untouched(command):
    command("train bp_digits --config smoke --out run")
    before = Path("run/config.yaml").read_bytes()
    assert "another network" in command("resume run --model.net.hidden_sizes [7]", status=2).err
    assert Path("run/config.yaml").read_bytes() == before


def test_a_moved_run_resumes_and_tests(command):
    command("train bp_digits --config smoke --out run")
    before = metrics("run")
    shutil.move("run", "else where")
    Path("else where/metrics.json").unlink()
    command("test 'else where'")
    assert metrics("else where") == before
    command("resume 'else where' --trainer.max_epochs 2")
    assert checkpoint("else where")["epoch"] == 1 and not Path("run").exists()


def test_a_finished_run_keeps_its_result_until_a_resumed_one_finishes(plain, command):
    command(f"{plain} --model.scores [3,2,1,1] --trainer.max_epochs 1 --out run")
    before = metrics("run")
    assert processes.status(processes.start(f"resume run --trainer.max_epochs 4 {signal_at(14)}")) == -9
    assert (checkpoint("run", "best")["epoch"], checkpoint("run", "last")["epoch"], metrics("run")) == (0, 2, before)
    command("resume run")
    assert checkpoint("run", "best")["epoch"] == 2
    assert sorted(file.name for file in Path("run/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]


def test_scores_on_other_data_are_not_compared(command):
    rows = labelled_rows(300)
    rows.to_csv("rows.csv", index=False)
    command("train bp_table --data.path rows.csv --data.label label --trainer.max_epochs 8 --out run")
    still = "--model.optimization.learning_rate 1e-30"
    command(f"resume run --trainer.max_epochs 9 --data.batch_size 7 {still} --model.label_smoothing 0.9")
    assert checkpoint("run", "best")["epoch"] < 8
    rows.assign(mass=rows["mass"].to_numpy()[::-1]).to_csv("rows.csv", index=False)  # it can only do worse on these
    command("resume run --trainer.max_epochs 10 --new-data")
    assert checkpoint("run", "best")["epoch"] == 9


def test_ctrl_c_says_how_to_go_on_and_leaves_the_caller_running(command, request):
    handler = signal.default_int_handler  # a shell's background job starts with the signal ignored
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, handler)))
    message = command(f"{CNN} {signal_at(7, 'SIGINT')} --out 'my run'", status=130).err
    assert "lstmlab resume 'my run'" in message and signal.getsignal(signal.SIGINT) is handler


def test_an_accuracy_is_best_at_its_highest(command):
    command("train bp_digits --trainer.max_epochs 3 --selection.monitor val/accuracy --out run")
    assert checkpoint("run", "best")["epoch"] == 2
    assert "selection.mode" in command("train bp_digits --selection.monitor val/charm", status=2).err
