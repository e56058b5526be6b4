"""What works in plain Lightning works here, through train, resume and test."""

import csv
import math
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml
from samples import checkpoint, labelled_sequences, metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lstmlab
from lstmlab.tasks.base import Task
from lstmlab.tasks.language import LanguageModel

# A sine without its figures, which would take most of the time.
SINE = {"data.points": 300, "data.window": 5, "model.net.hidden_size": 4, "trainer.limit_test_batches": 0}


@pytest.fixture(autouse=True)
def _experiments(command):
    Path("plain.yaml").write_text("model: probes.Plain\ntrainer: {max_epochs: 3}\n")
    Path("split.yaml").write_text("model: probes.Remembering\ndata: probes.RandomlySplit\ntrainer: {max_epochs: 1}\n")


def named(path, **arguments):
    return {"class_path": path if "." in path else f"pytorch_lightning.callbacks.{path}", "init_args": arguments}


def logger(name, **arguments):
    return {"trainer.logger": named(f"pytorch_lightning.loggers.{name}", **arguments)}


@pytest.mark.parametrize(
    "callback",
    [
        named("ModelCheckpoint", save_top_k=-1),
        named("ModelCheckpoint", filename="best", save_last="link", save_weights_only=True, every_n_train_steps=3),
        named("TQDMProgressBar"),
        named("RichProgressBar"),
        named("EarlyStopping", monitor="val_loss", patience=9),
        named("LearningRateMonitor"),
        named("ModelSummary"),
    ],
    ids=lambda callback: callback["class_path"].rpartition(".")[2],
)
@pytest.mark.filterwarnings("ignore:Checkpoint directory")
def test_a_callback_that_only_watches_changes_no_result(callback):
    expected = lstmlab.train("plain.yaml", {"trainer.max_epochs": 4}).metrics
    run = lstmlab.train("plain.yaml", {"trainer.callbacks": [callback]}, out="run", verbose=True)
    assert run.resume({"trainer.max_epochs": 4}).metrics == run.test() == expected
    if "Checkpoint" in callback["class_path"]:
        assert len(list(Path("run/checkpoints").rglob("*.ckpt"))) >= 4


def test_a_model_checkpoints_monitor_picks_the_best_epoch():
    own = named("ModelCheckpoint", monitor="val_loss", mode="max", dirpath="kept")
    lstmlab.train("plain.yaml", {"trainer.callbacks": [own], "model.scores": [1, 3, 2]}, out="run")
    (kept,) = Path("kept").iterdir()
    torch.testing.assert_close(
        lstmlab.load(kept, trust=True).model.state_dict(), checkpoint("run", "best")["state_dict"]
    )


def test_early_stopping_can_be_added_to_a_run_that_named_no_code():
    run = lstmlab.train("lstm_sine", SINE | {"trainer.max_epochs": 1}, out="run")
    never_better = named("EarlyStopping", monitor="val/loss", patience=1, min_delta=100)
    lstmlab.load(run.path).resume({"trainer.max_epochs": 9, "trainer.callbacks": [never_better]})
    assert checkpoint("run")["epoch"] == 2


def test_the_best_checkpoint_holds_the_average_that_was_validated():
    run = lstmlab.train("plain.yaml", {"trainer.callbacks": [named("EMAWeightAveraging", decay=0.9)]}, out="run")
    run.resume({"trainer.max_epochs": 4})
    last = checkpoint("run")
    assert run.metrics["val_loss"] == run.test()["val_loss"] == pytest.approx(last["callbacks"]["Selection"]["best"])
    torch.testing.assert_close(run.model.state_dict(), last["state_dict"])
    assert not torch.equal(run.model.net[0].weight, last["current_model_state"]["net.0.weight"])


def test_stochastic_weight_averaging_is_what_the_run_keeps():
    swa = named("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=1)
    run = lstmlab.train("plain.yaml", {"trainer.callbacks": [swa]}, out="run")
    for epochs in (3, 4):
        run.resume({"trainer.max_epochs": epochs})
        average = checkpoint("run")["callbacks"]["StochasticWeightAveraging"]["average_model_state"]
        torch.testing.assert_close(run.model.state_dict(), average)
        assert run.metrics == run.test()


def test_a_profiler_reports_and_lightnings_banners_do_not(caplog):
    lstmlab.train("plain.yaml", {"trainer.profiler": "simple"}).resume({"trainer.max_epochs": 4}).test()
    assert caplog.text.count("FIT Profiler Report") == 2 and "GPU available" not in caplog.text


def test_a_csv_logger_gets_the_settings_and_the_final_scores():
    run = lstmlab.train("split.yaml", logger("CSVLogger", save_dir="csv"))
    run.resume({"trainer.max_epochs": 2}).test()
    for version in range(3):
        logs = Path(f"csv/lightning_logs/version_{version}")
        assert yaml.safe_load((logs / "hparams.yaml").read_text())["data"] == "probes.RandomlySplit"
        rows = list(csv.DictReader((logs / "metrics.csv").read_text().splitlines()))
        assert {name: float(rows[-1][name]) for name in run.metrics} == run.metrics
        assert any(row["from_test_step"] for row in rows)


def test_wandb_gets_the_settings_and_the_final_scores(monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = lstmlab.train("plain.yaml", logger("WandbLogger", offline=True, save_dir="."))
    assert wandb.run.config["trainer.max_epochs"] == 3 and wandb.run.config["rate"] == 0.01
    assert wandb.run.summary["val_loss"] == run.metrics["val_loss"]
    wandb.finish()
    assert run.resume({"trainer.max_epochs": 4}).metrics["val_loss"] == wandb.run.summary["val_loss"]
    wandb.finish()


def test_mlflow_gets_the_settings_and_the_final_scores(monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    store = Path("mlruns").absolute().as_uri()
    run = lstmlab.train("plain.yaml", logger("MLFlowLogger", tracking_uri=store)).resume({"trainer.max_epochs": 4})
    client = mlflow.MlflowClient(store)
    latest = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])[0]
    assert latest.data.params["trainer.max_epochs"] == "4" and latest.info.status == "FINISHED"
    assert latest.data.metrics["val_loss"] == run.metrics["val_loss"]


@pytest.mark.parametrize("absent", ["'Run'", "Run | None"])
@pytest.mark.parametrize("number", ["float", "Rate", "Rate | None"])
def test_aliases_and_hints_that_exist_only_for_type_checkers_do_no_harm(absent, number, monkeypatch):
    source = f"def __init__(self, run: {absent} = None, rate: {number} = 1): super().__init__(3, 1); self.rate = rate"
    Path("hinted.py").write_text(f"import torch\ntype Rate = float\nclass Net(torch.nn.Linear):\n  {source}")
    monkeypatch.delitem(sys.modules, "hinted", raising=False)
    assert lstmlab.train("plain.yaml", {"model.net": "hinted.Net", "model.net.rate": "1e-2"}).model.net.rate == 0.01


@pytest.mark.parametrize("overrides", [{}, {"model": "probes.SplitsItself", "data": None}], ids=["data", "module"])
def test_a_random_split_is_the_same_at_every_stage(overrides):
    run = lstmlab.train("split.yaml", overrides)
    if not overrides:
        assert Path("calls.txt").read_text().split() == ["prepare_data", "fit", "validate", "test"]
        assert not run.model.seen[run.data().test.indices].any()
    for scores in (run.metrics, run.resume({"trainer.max_epochs": 2}).metrics, run.test()):
        assert (scores["val/seen"], scores["test/seen"], run.model.seen.sum()) == (0, 0, 18)


def test_the_arguments_that_facts_filled_are_shown(command):
    printed = command(
        "train plain.yaml --model probes.Sized --data lstmlab.data.digits.Digits --config smoke --out run"
    )
    line = "From the data: model.num_classes=10 (in place of its default, 3), model.input_size=64\n"
    assert line + "Device: cpu\n" in printed.out and line in Path("run/config.yaml").read_text()


def test_a_task_loads_from_its_checkpoint_and_predicts_in_a_plain_trainer():
    labelled_sequences().to_csv("rows.csv", index=False)
    run = lstmlab.train("lstm_classify", {"data.path": "rows.csv", "trainer.max_epochs": 2, "model.label_smoothing": 0})
    model = Task.load_from_checkpoint(run.checkpoint)
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    logits = torch.cat(trainer.predict(model, datamodule=(data := run.data())))
    labels = torch.cat([batch[-1] for batch in data.test_dataloader()])
    assert torch.nn.functional.cross_entropy(logits, labels) == pytest.approx(run.metrics["test/loss"], rel=1e-4)
    net = type(model).load_from_checkpoint(run.checkpoint, map_location="cpu", net=model.net).net
    assert net is model.net
    with pytest.raises(lstmlab.UserError, match="no LanguageModel"):
        LanguageModel.load_from_checkpoint(run.checkpoint)


@pytest.mark.parametrize(
    ("schedule", "rate"),
    [
        (named("torch.optim.lr_scheduler.StepLR", step_size=1, gamma=0.5), 0.08 / 2**3),
        (named("torch.optim.lr_scheduler.ReduceLROnPlateau", patience=9), 0.08),
    ],
)
def test_any_optimiser_and_scheduler_go_by_class_path(schedule, rate, command):
    choice = {"algorithm": named("torch.optim.RMSprop", alpha=0.5), "schedule": schedule, "learning_rate": 0.08}
    lstmlab.train("lstm_sine", SINE | {"model.optimization": choice, "trainer.max_epochs": 2}, out="run")
    command("resume run --trainer.max_epochs 3")
    (group,) = checkpoint("run")["optimizer_states"][0]["param_groups"]
    assert (group["alpha"], group["lr"]) == (0.5, pytest.approx(rate))


def test_one_cycle_spans_the_run_and_arguments_are_flags(command):
    flags = (
        "--{0}.algorithm torch.optim.NAdam --{0}.algorithm.betas [0.8,0.9] --{0}.schedule {1} --{0}.schedule.max_lr 1"
    )
    flags = flags.format("model.optimization", "torch.optim.lr_scheduler.OneCycleLR")
    command(f"train lstm_sine --config smoke --trainer.limit_test_batches 0 --trainer.max_epochs 3 {flags} --out run")
    (schedule,) = checkpoint("run")["lr_schedulers"]
    assert schedule["total_steps"] == schedule["last_epoch"] == 6
    assert checkpoint("run")["optimizer_states"][0]["param_groups"][0]["betas"][1] == 0.9


@pytest.mark.parametrize(
    "idle", [{"trainer.max_epochs": 0}, {"trainer.max_steps": 0}, {"trainer.callbacks": ["probes.StopAtOnce"]}]
)
def test_a_run_of_no_steps_scores_the_initial_weights_and_can_go_on(idle):
    run = lstmlab.train("plain.yaml", idle, out="run")
    assert checkpoint("run", "best")["global_step"] == checkpoint("run")["global_step"] == 0
    assert math.isfinite(metrics("run")["val_loss"])
    run.resume({"trainer.max_epochs": 3, "trainer.max_steps": -1, "trainer.callbacks": None})
    assert run.metrics == lstmlab.train("plain.yaml").metrics


def test_tensorboard_gets_one_file_with_the_graph_and_the_weights_unless_logging_is_off():
    run = lstmlab.train("plain.yaml")
    events = EventAccumulator(str(run.path)).Reload()
    assert len(list(run.path.glob("events*"))) == 1 and "epoch" not in events.Tags()["scalars"]
    assert [event.step for event in events.Scalars("val_loss")][:3] == [3, 7, 11]
    assert events.Histograms("weights/net.0.weight")[-1].histogram_value.num == 24
    inputs = {node.name: list(node.input) for node in events.Graph().node}
    assert (
        {"Sequential[net]/Linear[0]/weight", "loss"}
        <= set(inputs)
        >= {name for names in inputs.values() for name in names}
    )
    silent = lstmlab.train("plain.yaml", {"trainer.logger": False})
    assert silent.metrics == run.metrics and not list(silent.path.glob("events*"))
