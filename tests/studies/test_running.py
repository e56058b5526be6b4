"""Studies of a user's own, through the command."""

import json
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import processes
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

import lstmlab
from lstmlab.cli.main import main
from lstmlab.studies.plan import read_plan
from lstmlab.training.settings import flatten

PROBES = """
import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from lstmlab.analysis.probes import Probe
from lstmlab.tasks.base import Report


@dataclass
class Bowl(Probe):
    x: float = 0.0
    y: int = 0
    fate: str = "fine"

    def measure(self, run):
        with open("calls", "a") as calls:
            print(os.getpid(), file=calls)
        if self.fate == "raises" and not Path("mended").exists():
            raise RuntimeError("out of luck")
        if self.fate == "dies":
            os._exit(1)
        if self.fate == "edits":
            Path(__file__).write_text(Path(__file__).read_text() + "#")
        while self.fate == "waits" and not Path("mended").exists():
            time.sleep(0.05)
        return Report({"val/loss": (self.x - 3) ** 2 + 0.01 * self.y + 0.01 * float(torch.rand(()))})
"""
TINY = {"data": {"lag": 10, "samples": 64, "held_out": 8}, "trainer.max_epochs": 2, "model.draw": False}
TRAINED = {"experiment": "lstm_order", "settings": TINY, "seeds": 2, "vary": {"model.net.cell": ["rnn", "lstm"]}}
BOWL = {"probe": "own_probes.Bowl", "seeds": 2, "vary": {"probe.x": [1, 3]}}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_probes.py").write_text(PROBES)


def write(content, name="mine"):
    Path(f"{name}.yaml").write_text("# My claim.\n" + yaml.safe_dump(content, sort_keys=False))
    return f"{name}.yaml"


def study(content, *flags, out="out", name="mine"):
    where = [] if {"--jobs", "--dask"} & set(flags) else ["--jobs", "1"]
    return main(["study", write(content, name), *where, *(["--out", out] if out else []), *flags])


def results(folder="out"):
    return pd.read_csv(Path(folder, "results.csv"))


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def test_a_trial_is_the_run_that_train_gives():
    assert study(TRAINED) == 0
    table = results()
    assert table[["cell", "seed"]].values.tolist() == [["rnn", 0], ["rnn", 1], ["lstm", 0], ["lstm", 1]]
    assert table["test/loss"].nunique() == 4
    assert main(["train", f"out/{table['folder'][3]}/config.yaml", "--out", "again"]) == 0
    assert json.loads(Path("again/metrics.json").read_text())["test/loss"] == pytest.approx(table["test/loss"][3])
    assert "| lstm | 2 | 5380 |" in Path("out/report.md").read_text()
    assert Path("out/figures/mine_scores.png").exists()

    runs = EventMultiplexer().AddRunsFromDirectory("out").Reload().Runs()  # the study is one run, in one group
    assert list(runs) == ["."] and runs["."]["images"] == ["mine/mine_scores"]
    curves = pd.read_csv(Path("out", table["folder"][3], "curves.csv"))
    assert curves["val/loss"].min() == pytest.approx(table["val/loss"][3])


def test_verdicts_follow_the_numbers_and_text_stays_text(capsys):
    claims = [
        {"text": "Three is <b>best</b>.", "score": "val/loss", "of": {"x": 3}, "below": {"x": 1}, "why": "Luck."},
        {"text": "One is good.", "score": "val/loss", "of": {"x": 1}, "below": 1, "why": "It is far off."},
    ]
    assert study(BOWL | {"claims": claims}) == 0
    report = Path("out/report.md").read_text()
    assert "**Holds.** Three is &lt;b&gt;best&lt;/b&gt;." in report and "**Does not hold.** One is good." in report
    for text in (report, capsys.readouterr().out):
        assert "It is far off." in text and "0 of 2 trials meet the bound" in text and "Luck." not in text


def test_from_python_it_returns_the_verdicts_and_leaves_the_process_as_it_was(capsys):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return generators, list(sys.path), torch.get_num_threads(), list(warnings.filters), Path.cwd()

    claim = {"text": "Low.", "score": "test/loss", "below": 0.0}
    file, before = write(TRAINED | {"probe": "own_probes.Bowl", "claims": [claim]}), state()
    finished = lstmlab.study(file, overrides={"trainer.max_epochs": 1}, seeds=1, jobs=1, out="out")
    assert state() == before and capsys.readouterr().out == ""
    assert finished.verdicts[["claim", "verdict"]].values.tolist() == [["Low.", "does not hold"]]
    assert finished.results["test/loss"].tolist() == pytest.approx(results(finished.path)["test/loss"].tolist())


def test_workers_do_not_rerun_the_callers_script_and_its_own_class_is_found(monkeypatch):
    Path("script.py").write_text("open('rerun', 'w')")
    script = ModuleType("__main__")
    script.__file__ = str(Path("script.py").absolute())
    monkeypatch.setitem(sys.modules, "__main__", script)
    exec(PROBES, vars(script))
    for name, probe, jobs in (("theirs", "own_probes.Bowl", 2), ("own", "__main__.Bowl", None)):
        finished = lstmlab.study(write(BOWL | {"probe": probe}, name), jobs=jobs)
        assert finished.results["status"].tolist() == ["finished"] * 4
    assert not Path("rerun").exists()


def test_a_failed_trial_loses_no_others_and_is_tried_again():
    content = BOWL | {"vary": {"probe.fate": ["raises", "fine"]}}
    assert study(content) == 0
    assert results()["status"].tolist() == ["failed"] * 2 + ["finished"] * 2
    assert "2 of 4 trials failed" in Path("out/report.md").read_text() and "out of luck" in results()["problem"][0]
    Path("mended").touch()
    assert study(content) == 0
    assert set(results()["status"]) == {"finished"} and len(calls()) == 6


def test_a_bad_value_and_a_diverging_one_are_recorded():
    wild = {"model.optimization": {"algorithm": "sgd", "learning_rate": 1e30}, "trainer.gradient_clip_val": None}
    vary = {"how": {"bad": {"model.net.hidden_size": 0}, "wild": wild, "tame": {}}}
    assert study({"experiment": "lstm_adding", "settings": TINY, "seeds": 1, "vary": vary}) == 0
    assert results()["status"].tolist() == ["failed", "diverged", "finished"]


def test_a_trial_cut_off_in_training_resumes_to_the_same_score(monkeypatch):
    from lstmlab.tasks.sequence_prediction import SequencePrediction

    assert study(TRAINED, out="straight") == 0
    loss, steps = SequencePrediction.loss, []

    def counted(self, batch):
        steps.append(1)
        if len(steps) == 7:  # in the second epoch of the second trial
            raise SystemExit(143)
        return loss(self, batch)

    monkeypatch.setattr(SequencePrediction, "loss", counted)
    with pytest.raises(SystemExit):
        study(TRAINED, out=None)
    assert study(TRAINED, out=None) == 0
    assert len(steps) == 4 * 4 + 1
    assert results("runs/studies/mine/version_0")["test/loss"].equals(results("straight")["test/loss"])


def test_a_killed_study_continues_where_it_stopped():
    content = BOWL | {"vary": {"probe.fate": ["fine", "waits"]}}
    process = processes.start(f"study {write(content)} --jobs 1")
    while len(calls()) < 3 and process.is_alive():
        time.sleep(0.05)
    process.kill()
    assert processes.status(process) == -signal.SIGKILL
    Path("mended").touch()
    assert study(content, out=None) == 0
    assert len(calls()) == 5 and len(results("runs/studies/mine/version_0")) == 4
    assert study(content, out=None) == 0  # a finished study is run afresh
    assert len(calls()) == 9 and Path("runs/studies/mine/version_1/report.md").exists()


def test_null_and_lists_can_be_varied():
    vary = {"trainer.gradient_clip_val": [None, 1], "model.net.widths": [[64, 32]]}
    first, second = read_plan(write({"experiment": "cnn_digits", "vary": vary})).conditions
    assert first.labels == {"gradient_clip_val": "none", "widths": "64-32"}
    assert first.experiment["trainer"]["gradient_clip_val"] is None
    assert flatten(second.experiment)["model.net.widths"] == [64, 32]


def test_a_folder_takes_more_trials_but_no_other_study(capsys):
    assert study(BOWL) == 0
    assert study(BOWL | {"vary": {"probe.x": [1, 3, 5]}}, "--seeds", "3") == 0
    assert len(calls()) == len(results()) == 9
    before = Path("out/results.csv").read_bytes()
    assert study(BOWL | {"settings": {"probe.y": 1}}) == 2
    assert study(BOWL, name="other") == 2
    assert study(BOWL, out=".") == 2
    assert capsys.readouterr().err.count("Give --out a new folder") == 3
    assert Path("out/results.csv").read_bytes() == before


def test_trials_of_older_code_are_neither_reported_nor_lost(capsys):
    assert study(BOWL, out=None) == 0
    first = Path("runs/studies/mine/version_0")
    before = (first / "results.csv").read_bytes()
    Path("own_probes.py").write_text(PROBES)  # saved again, but the same
    assert study(BOWL, out=str(first)) == 0 and len(calls()) == 4

    Path("own_probes.py").write_text(PROBES.replace("- 3", "- 2"))
    assert study(BOWL, out=str(first)) == 2
    assert "own_probes.py changed" in capsys.readouterr().err
    (first / "report.md").unlink()  # as if interrupted
    assert study(BOWL, out=None) == 0
    assert "own_probes.py changed" in capsys.readouterr().out
    assert len(calls()) == 8 and (first / "results.csv").read_bytes() == before


def test_a_condition_that_only_failed_may_be_mended():
    for y, statuses in (("many", {"finished", "failed"}), (1, {"finished"})):
        assert study(BOWL | {"vary": {"how": {"plain": {}, "other": {"probe.y": y}}}}) == 0
        assert set(results()["status"]) == statuses
    assert len(calls()) == 4


def test_an_edit_during_the_study_is_reported():
    sys.modules.pop("own_probes", None)  # or it would be another test's file
    assert study(BOWL | {"seeds": 1, "vary": {"probe.fate": ["edits"]}}) == 0
    assert "Warning: own_probes.py changed" in Path("out/report.md").read_text()


@pytest.mark.parametrize("in_training", [False, True])
def test_ctrl_c_ends_in_one_message(in_training, monkeypatch, capsys, recwarn):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(signal, "signal", lambda *_: None)  # Lightning would ignore Ctrl-C from here on
    target = "tasks.sequence_prediction.SequencePrediction.loss" if in_training else "studies.trials._record"
    monkeypatch.setattr(f"lstmlab.{target}", interrupt)
    assert (study(TRAINED) if in_training else study(BOWL, "--jobs", "2")) == 130
    [message] = capsys.readouterr().err.strip().splitlines()
    assert "kept in out" in message and not [w for w in recwarn if "joblib" in w.filename]


def test_tuning_finds_the_bottom_and_what_matters(capsys):
    space = {
        "probe.x": {"low": 0.1, "high": 30, "log": True},
        "probe.y": {"low": 0, "high": 5},
        "probe.fate": ["a", "b"],
    }
    content = {"probe": "own_probes.Bowl", "search": {"trials": 32, "space": space}}
    assert study(content) == 0
    table = results()
    [best] = table[table["kept"]].to_dict("records")
    assert best["val/loss"] == table["val/loss"].min() and abs(best["x"] - 3) < 0.5
    assert best["importance/x"] > 0.6 and table["y"].dtype == int
    assert f"x {best['x']:.3g}" in capsys.readouterr().out
    content["search"]["trials"] = 36
    assert study(content) == 0
    assert len(calls()) == 36 and results()["x"][:32].equals(table["x"])


def test_tuning_by_accuracy_keeps_the_highest():
    Path("scored.py").write_text(PROBES.replace("val/loss", "val/accuracy"))
    search = {"trials": 3, "score": "val/accuracy", "space": {"probe.x": {"low": 0.0, "high": 9.0}}}
    assert study({"probe": "scored.Bowl", "search": search}) == 0
    assert results()["kept"].idxmax() == results()["val/accuracy"].idxmax()


def test_workers_import_once_and_one_that_dies_loses_no_other_trial():
    content = BOWL | {"seeds": 6}
    assert study(content, "--jobs", "2") == 0
    assert len(set(calls())) <= 2 and str(os.getpid()) not in calls()
    assert study(content, out="serial") == 0
    assert results()["val/loss"].equals(results("serial")["val/loss"])
    assert study(BOWL | {"seeds": 1, "vary": {"probe.fate": ["a", "dies"]}}, "--jobs", "2", out="deadly") == 0
    assert results("deadly")["status"].tolist() == ["finished", "failed"]


def test_a_dask_cluster_gives_the_same_results():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, processes=False, **local) as cluster:
        assert study(TRAINED, "--dask", cluster.scheduler_address) == 0
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) == 4
    assert study(TRAINED, out="serial") == 0
    assert results()["test/loss"].equals(results("serial")["test/loss"])


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"varry": {}}, [], "Did you mean 'vary'"),
        ({"experiment": None}, [], "name an `experiment`"),
        ({"seeds": 0}, [], "asks for 0 trials"),
        ({"seeds": 10**9}, [], "from 1 to 100000"),
        ({"vary": {"model.net.cell": "lstm"}}, [], "takes a list"),
        ({"vary": {"model.net.hiden_size": [4, 8]}}, [], "Did you mean 'hidden_size'"),
        ({"vary": {"cell": {"a/b": {}, "a b": {}}}}, [], "would share the folder"),
        ({"vary": {"seed": [1, 2]}}, [], "would share the column"),
        ({"claims": [{"text": "x", "score": "test/loss"}]}, [], "exactly one of"),
        ({"claims": [{"text": "x", "score": "test/loss", "below": {"cell": "gru"}}]}, [], "Unknown `cell` 'gru'"),
        ({"search": {"score": "test/loss", "space": {"data.lag": [10]}}}, [], "Give a validation score"),
        ({"search": {"score": "loss/test", "space": {"data.lag": [10]}}}, [], "Give a validation score"),
        ({"search": {"score": "val/gain", "space": {"data.lag": [10]}}}, [], "Set `mine.search.mode`"),
        ({"claims": [{"text": "x", "score": "x", "of": {"cell": "rnn"}, "below": {"cell": "rnn"}}]}, [], "itself"),
        ({"search": {"space": {"data.lag": {"low": 20}}}}, [], "needs `high`"),
        ({}, ["--model.net.cell", "gru"], "The study varies model.net.cell"),
        ({}, ["--probe.x", "1"], "Nothing takes the setting"),
        ({}, ["--jobs", "0"], "at least 1"),
        ({}, ["--config", "ddp"], "one process"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(change, flags, message, capsys):
    assert study(TRAINED | change, *flags) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_mistyped_score_costs_no_trials(capsys):
    claim = {"text": "Low.", "score": "val/los", "below": 9}
    assert study(BOWL | {"claims": [claim]}) == 2
    assert "Did you mean 'val/loss'" in capsys.readouterr().err
    assert study(BOWL | {"claims": [claim | {"score": "val/loss"}]}) == 0
    assert len(calls()) == 4
