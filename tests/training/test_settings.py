import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from samples import metrics, same_weights

from lstmlab import cli
from lstmlab.training.settings import compose, flatten

SMOKE = "train lstm_sine --config smoke"


def stored(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_a_flag_beats_a_config_wherever_it_stands(command):
    command("train bp_digits --trainer.max_epochs 2 --config smoke --model.init_args.label_smoothing=1e-2 --out run")
    assert stored("run")["trainer"]["max_epochs"] == 2
    assert stored("run")["model"]["init_args"]["label_smoothing"] == 0.01


def test_callbacks_of_all_layers_run(command):
    for name in "ab":
        callback = {"class_path": "probes.Touch", "init_args": {"file": name}}
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": [callback]}}))
    command("train bp_digits --config smoke --config a.yaml --config b.yaml --out run")
    assert Path("a").exists() and Path("b").exists() and Path("run/checkpoints/best.ckpt").exists()


def test_swapping_a_class_drops_no_argument_silently(command):
    message = command("train bp_digits --model.net lstmlab.networks.cnn.CNN", status=2).err
    assert "hidden_sizes" in message and "widths" in message
    whole = "{class_path: lstmlab.networks.cnn.CNN, init_args: {widths: [4]}}"
    command(f"train bp_digits --config smoke --model.net '{whole}' --out run")
    assert "hidden_sizes" not in stored("run")["model"]["init_args"]["net"]["init_args"]


def test_the_saved_config_repeats_the_run_and_the_seed_changes_it(command):
    command("train bp_digits --config smoke --seed 7 --out first")
    command("train first/config.yaml --out again")
    command("train bp_digits --config smoke --out other")
    same_weights("first", "again")
    assert metrics("first") == metrics("again") != metrics("other")
    assert (stored("first")["seed"], stored("other")["seed"]) == (7, 0)


def test_the_working_folder_wins_over_shipped_experiments(command):
    Path("experiments").mkdir()
    Path("experiments/lstm_sine.yaml").write_text("# My own sine.\nseed: 5\n")
    assert compose("lstm_sine")["seed"] == 5
    assert "My own sine." in command("list").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian", ["'train'", "resume"]),
        ("train lstm_sin", ["'lstm_sine'", "bp_digits"]),
        ("train missing.yaml", ["missing.yaml"]),
        ("train lstm_sine --config smok", ["'smoke'", "ddp"]),
        ("train lstm_sine --epochs 3", ["--epochs", "--trainer.max_epochs", "--config"]),
        ("train lstm_sine --trainer.max_epochs", ["needs a value"]),
        ("train lstm_sine --trainr.max_epochs 3", ["'trainer'"]),
        ("list --data.window 3", ["--data.window"]),
        (f"{SMOKE} --trainer.max_epoch 3", ["'max_epochs'"]),
        (f"{SMOKE} --trainer.max_epochs many", ["trainer.max_epochs", "whole number"]),
        (f"{SMOKE} --trainer.accumulate_grad_batches 0", ["accumulate_grad_batches"]),
        (f"{SMOKE} --trainer.accelerator abacus", ["abacus", "cpu"]),
        (f"{SMOKE} --trainer.fast_dev_run true", ["smoke"]),
        (f"{SMOKE} --seed -1", ["seed"]),
        (f"{SMOKE} --model.net.cell lstn", ["'lstm'", "peephole"]),
        (f"{SMOKE} --model.net.hidden_size 0", ["hidden_size"]),
        (f"{SMOKE} --model.net.hidden_size null", ["hidden_size"]),
        (f"{SMOKE} --model.optimization.schedule linear", ["constant, cosine"]),
        (f"{SMOKE} --model.optimization.learning_rate -1", ["learning_rate"]),
        (f"{SMOKE} --model nowhere.Model", ["nowhere.Model"]),
        (f"{SMOKE} --data lstmlab.networks.cnn.CNN", ["LightningDataModule"]),
        (f"{SMOKE} --data.batch_size 0", ["batch_size"]),
        (f"{SMOKE} --data.points 60", ["60 rows", "window"]),
        ("train cnn_folder", ["--data.path"]),
        ("resume nowhere", ["not a run folder"]),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(line, words, command, tmp_path):
    printed = command(line, status=2)
    assert all(word in printed.err for word in words), printed.err
    assert printed.err.count("lstmlab: ") == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["", *(file.stem for file in Path(cli.__file__).parent.glob("[a-z]*.py"))])
def test_every_command_has_help(name, command, capsys):
    if name in ("main", "options"):
        assert "Unknown command" in command(name, status=2).err
        return
    with pytest.raises(SystemExit, match="0"):
        command(f"{name} --help")
    assert capsys.readouterr().out.startswith(f"usage: lstmlab {name}")


def test_help_list_and_a_mistyped_name_import_no_torch():
    script = """
import contextlib, sys
from lstmlab.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert (main(["list"]), main(["train", "nothing"]), main(["predict", "nothing", "x"])) == (0, 2, 2)
assert main(["train", "lstm_sine", "--model.net.cell", "gruu"]) == 2
assert not {"torch", "pandas", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(("name", "value"), [("val_check_interval", 5000), ("limit_val_batches", 0.0001)])
def test_a_setting_that_does_not_fit_the_data_is_named(name, value, command):
    assert name in command(f"{SMOKE} --trainer.{name} {value}", status=2).err


@pytest.mark.parametrize("cell", ["gru", "my_cells.Mine"])
def test_a_cell_of_ones_own_goes_where_a_name_does(cell):
    assert flatten(compose("lstm_order"))["model.net.cell.chrono"] == 100
    flat = flatten(compose("lstm_order", overrides={"model.net.cell": cell}))
    assert flat["model.net.cell"] == cell and "model.net.cell.chrono" not in flat
