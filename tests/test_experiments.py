"""Every experiment runs through the real entry point, and the quick ones reach what they claim."""

import math
from pathlib import Path

import pytest
import samples
import torch
from made_up_chorales import write_chorales
from processes import confined, two_nodes
from samples import metrics
from second_device import on_second_device
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lstmlab.training.settings import compose, flatten

EXPERIMENTS = sorted(file.stem for file in (Path(__file__).parents[1] / "experiments").glob("*.yaml"))


def _csv(frame, path):
    frame.to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


# For the experiments that read the user's data or a public download.
WRITERS = {
    "cnn_mnist": samples.write_idx,
    "cnn_fashion_mnist": samples.write_idx,
    "cnn_folder": samples.write_image_folder,
    "bp_table": lambda path: _csv(samples.labelled_rows(), path),
    "lstm_classify": lambda path: _csv(samples.labelled_sequences(), path),
    "lstm_jsb": lambda path: write_chorales(path.with_suffix(".mat")),
}
SMALLER = {
    "forecast": "--data.batch_size 4 --data.horizon 7",
    "forecast_pretrain": "--data.batch_size 4 --data.held_out 1",
    "lstm_adding": "--data.lag 20",
    "lstm_agreement": "--data.samples 64 --data.held_out 64",
    "lstm_copy": "--data.lag 20",
    "lstm_order": "--data.lag 20",
    "lstm_seq2seq": "--data.samples 200 --data.held_out 50",
    "lstm_stock": "--data.window 10",
}


def data_for(name, folder):
    return f"--data.path {WRITERS[name](folder / 'data')}" if name in WRITERS else ""


def small(name, folder):
    return f"{data_for(name, folder)} {SMALLER.get(name, '')}"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_it_runs_with_the_smoke_config(name, command, tmp_path):
    printed = command(f"train {name} --config smoke {data_for(name, tmp_path)}")
    run = tmp_path / "runs" / name / "version_0"
    assert str(run.relative_to(tmp_path)) in printed.out.splitlines()[-1] and "epoch 1 " in printed.out
    assert printed.err == ""
    assert all((run / file).is_file() for file in ("config.yaml", "checkpoints/best.ckpt", "checkpoints/last.ckpt"))
    scores = [value for key, value in metrics(run).items() if key.startswith("test/")]
    assert scores and all(map(math.isfinite, scores))


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_two_processes_take_the_gradient_that_one_does(name, command, tmp_path):
    plain = "--data.augmentation null" if "data.augmentation" in str(flatten(compose(name))) else ""
    line = f"train {name} --config smoke {small(name, tmp_path)} {plain}"
    line += " --trainer.precision 32-true --trainer.limit_test_batches 0"
    saving = "--trainer.callbacks '[{{class_path: probes.FirstGradient, init_args: {{file: {}}}}}]'".format
    command(f"{line} {saving('one')}")
    assert two_nodes(f"{line} {saving('two')}") == [0, 0]
    one, two = torch.load("one"), torch.load("two")
    assert (one - two).norm() < 1e-3 * one.norm()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_it_runs_on_a_device_as_strict_as_cuda(name, command, tmp_path):
    one_batch = " ".join(f"--trainer.limit_{part}_batches 1" for part in ("train", "val", "test"))
    assert confined(f"train {name} --config smoke {small(name, tmp_path)} {one_batch} --out run", on_second_device) == (
        0,
        "",
    )
    assert all(math.isfinite(value) for key, value in metrics("run").items() if key.startswith("test/"))


def test_the_sine_is_continued_and_shown_in_tensorboard(command):
    command("train lstm_sine --out run")
    assert metrics("run")["test/rollout_rmse"] <= 0.05
    assert metrics("run")["baseline/last_value/rmse"] == pytest.approx(2**0.5 * math.sin(math.pi / 100), rel=1e-3)
    figures = {"point_by_point", "multi_sequence", "free_running"}
    assert {file.stem for file in Path("run/figures").glob("*.png")} == figures
    events = EventAccumulator("run").Reload()
    curves = {"train/loss", "train/learning_rate", "train/gradient_norm", "val/loss", "test/rollout_rmse"}
    assert curves <= set(events.Tags()["scalars"]) and "hp_metric" not in events.Tags()["scalars"]
    assert set(events.Tags()["images"]) == figures
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")


def test_the_bp_network_reads_digits(command):
    command("train bp_digits --out run")
    assert metrics("run")["test/accuracy"] >= 0.97
    assert metrics("run")["model/parameters"] == 65 * 100 + 101 * 10


def test_a_short_run_still_has_curves(command):
    command("train bp_digits --config smoke --out run")
    assert {"train/loss", "train/gradient_norm"} <= set(EventAccumulator("run").Reload().Tags()["scalars"])
