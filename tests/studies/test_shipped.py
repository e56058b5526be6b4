"""Every shipped study at its smoke size, and the probes against what is known in closed form."""

import re
from pathlib import Path

import pandas as pd
import pooch
import pytest
import torch
import yaml
from made_up_chorales import write_chorales

import lstmlab
from lstmlab.analysis.probes.cell_state import _between_sentences, _parse
from lstmlab.analysis.probes.gradient_check import GradientCheck
from lstmlab.analysis.probes.gradient_flow import GradientThroughTime, SigmoidChain, SpectralRadius
from lstmlab.cli.main import main
from lstmlab.data.grammars import Agreement
from lstmlab.training.settings import available

MANUAL = Path(__file__).parents[2] / "docs" / "studies.md"


def test_a_shipped_study_reaches_its_verdicts_and_fails_untrained(tmp_path):
    trained = lstmlab.study("weight_conflict", seeds=1, jobs=1, out=tmp_path / "trained")
    assert set(trained.verdicts["verdict"]) == {"holds"}
    # The best weight on the sum of k values, one of them wanted, misses by (k - 1) / k; k runs from 5 to 8.
    ungated = trained.results.query("task == 'keep and ignore' and gates == 'none'")["test/mse"].item()
    assert ungated == pytest.approx(1 - 1 / 6.5, abs=0.15)

    untrained = {"trainer.max_epochs": 1, "trainer.limit_train_batches": 1}
    verdicts = lstmlab.study("weight_conflict", overrides=untrained, seeds=1, jobs=1, out=tmp_path / "not").verdicts
    assert verdicts["verdict"].value_counts().to_dict() == {"does not hold": 4, "holds": 2}


@pytest.mark.parametrize(
    ("name", "file"), [item for item in available("study").items() if item[0] != "weight_conflict"]
)
def test_smoke(name, file, tmp_path, monkeypatch):
    flags = ["--trainer.limit_train_batches", "1", "--data.samples", "32", "--data.held_out", "8"]
    flags = flags if name == "long_memory" else []  # it has 47 trials
    if name == "odyssey":
        monkeypatch.setenv("LSTMLAB_BACKEND", "reference")  # on these short pieces, quicker than compiling nine cells
        flags = ["--data.path", str(write_chorales(tmp_path / "chorales.mat"))]
    out = tmp_path / "out"
    assert main(["study", name, "--config", "smoke", "--jobs", "1", "--out", str(out), *flags]) == 0
    assert set(pd.read_csv(out / "results.csv")["status"]) == {"finished"}
    content, report = yaml.safe_load(file.read_text()), (out / "report.md").read_text()
    parts = content.get("parts", {name: content}).values()
    assert report.count("**Undecided.**") == sum(len(part["claims"]) for part in parts)
    pictures = re.findall(r"\]\((figures/.*)\)", report)
    assert len(pictures) >= max(1, sum(len(part.get("figures", ())) for part in parts))
    assert all((out / picture).exists() for picture in pictures)


def test_odyssey_without_a_network_says_what_to_do(monkeypatch, tmp_path, capsys):
    attempts = []

    def offline(*arguments, **options):
        attempts.append(arguments)
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", offline)
    assert main(["study", "odyssey", "--out", str(tmp_path / "out")]) == 2
    assert "--data.path" in capsys.readouterr().err and len(attempts) <= 2 and not (tmp_path / "out").exists()


def scores(probe):
    torch.manual_seed(1)
    return probe.measure(None).scores


@pytest.mark.parametrize("equations", ["rnn", "peephole", "truncated"])
def test_the_hand_written_gradients(equations):
    assert scores(GradientCheck(equations, "autograd", 3, 6))["error"] < 1e-12
    assert scores(GradientCheck(equations, "fused", 3, 6))["error"] < 1e-5
    assert (scores(GradientCheck(equations, "differences", 3, 6))["error"] < 1e-7) == (equations != "truncated")


def test_gradient_flow_in_closed_form():
    assert scores(SigmoidChain(6, 6, centred=True))["factor"] == pytest.approx(6 / 4)
    assert scores(SigmoidChain(1, 1, centred=True, width=8))["factor"] == pytest.approx(8 / 4)
    assert scores(GradientThroughTime("cec"))["remaining"] == pytest.approx(1)
    assert scores(SpectralRadius(0.9))["factor"] == pytest.approx(0.9, abs=0.01)


def test_the_agreement_probe_finds_subjects_and_clauses():
    words = list(Agreement.inputs)
    text = "the keys near the dog , are old . the child behind the books , is small . key key key"  # padded
    x = torch.tensor([[words.index(word) for word in text.split()]])
    is_subject, in_clause, plural = _parse(x, torch.arange(21)[None] < 17, words)

    def picked(mask):
        return " ".join(word for word, chosen in zip(text.split(), mask[0], strict=True) if chosen)

    assert picked(is_subject) == "keys child"
    assert picked(in_clause & plural) == "near the dog ," and picked(in_clause & ~plural) == "behind the books ,"
    assert picked(_between_sentences(is_subject, in_clause)) == "are old . the child"


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL), ids=["study", "tuning"]
)
def test_the_manuals_examples_run(example, command):
    Path("example.yaml").write_text(example)
    assert "failed" not in command("study example.yaml --config smoke --jobs 1").out
