"""Each task's samples against its definition, written out anew."""

import math
import re

import numpy as np
import pytest
import torch
from made_up_chorales import write_chorales
from processes import two_nodes
from scipy.io import loadmat, savemat

import lstmlab
from lstmlab.cells import Clockwork
from lstmlab.cli.main import main
from lstmlab.data.chorales import Chorales
from lstmlab.data.grammars import Agreement, Reber
from lstmlab.data.memory import Adding, Copy, TemporalOrder
from lstmlab.data.signals import TimedSpikes, Waveform
from lstmlab.errors import UserError
from lstmlab.networks.sequence import SequenceNetwork


def samples(data, split="test"):
    """Each sample's (x, y, trained, asked), as a batch of one gives it."""
    data.setup("fit")
    part = getattr(data.splits, split)
    return [[tensor[0] for tensor in part[torch.tensor([index])]] for index in range(len(part))]


def test_adding_asks_for_the_sum_of_two_marked_values():
    for x, y, trained, _ in samples(Adding(lag=12, samples=1, held_out=100)):
        marked = x[x[:, 1] == 1, 0]
        assert len(marked) == 2 and trained.tolist() == [False] * 11 + [True]
        assert y[-1, 0] == pytest.approx(float(marked.sum()))


def test_copy_asks_for_its_digits_after_the_lag():
    data = Copy(lag=10, digits=4, samples=1, held_out=20)
    for x, y, trained, _ in samples(data):
        text = "".join(data.inputs[symbol] for symbol in x)
        assert re.fullmatch(r"[1-8]{4}-{6}\?{4}", text)
        assert "".join(data.outputs[symbol] for symbol in y[trained]) == text[:4]


def test_temporal_order_asks_for_its_two_signals():
    data = TemporalOrder(lag=10, samples=1, held_out=50)
    for x, y, trained, _ in samples(data):
        found = re.fullmatch("E[a-d]*([XY])[a-d]+([XY])[a-d]+B", "".join(data.inputs[symbol] for symbol in x))
        assert data.outputs[y[trained]] == found[1] + found[2]


def test_reber_streams_are_in_the_grammar_and_ask_for_the_second_key():
    data = Reber(strings=1, test_strings=3, samples=1, held_out=50)
    string = r"B([TP])B(?:TS*X(?:XT*VP)*(?:S|XT*VV)|PT*V(?:V|P(?:XT*VP)*(?:S|XT*VV)))E\1E"
    for x, y, _, asked in samples(data):
        assert x[1:].equal(y[:-1])
        text = "B" + "".join(data.outputs[symbol] for symbol in y)
        found = list(re.finditer(string, text))
        assert len(found) == 3 and "".join(match[0] for match in found) == text
        assert (asked.nonzero()[:, 0] + 1).tolist() == [match.end() - 2 for match in found]


def test_verbs_agree_with_their_subjects_and_not_with_the_nearest_noun():
    data, misled = Agreement(sentences=1, samples=1, held_out=200), []
    for _, y, _, asked in samples(data):
        words = [data.outputs[word] for word in y]
        plurals = [word.endswith(("s", "ren")) for word in words if re.match("key|dog|book|child", word)]
        assert data.outputs[y[asked]] == ("are" if plurals[0] else "is")
        misled.append(plurals[0] != plurals[-1])
    assert 0.4 < np.mean(misled) < 0.6


def test_spikes_come_after_the_interval_plus_the_delay_shown():
    for x, y, _, _ in samples(TimedSpikes(interval=5, spikes=4, samples=1, held_out=30)):
        ends = (y[:, 0].nonzero()[:, 0] + 1).tolist()
        assert len(ends) == 4 and ends[-1] == len(x)
        for start, end in zip([0, *ends], ends, strict=False):
            assert (x[start:end, 0] == end - start - 5).all()


def test_the_waveform_has_unit_variance_and_no_input_but_a_pulse():
    [(x, y, _, _)] = samples(Waveform())
    assert float(y.var(correction=0)) == pytest.approx(1, abs=1e-5) and x[:, 0].nonzero().tolist() == [[0]]


def test_only_the_training_samples_follow_the_seed():
    def inputs(seed):
        torch.manual_seed(seed)
        data = Adding(lag=10, samples=4, held_out=4)
        data.setup("fit")
        return [split.x for split in data.splits]

    first, second = inputs(0), inputs(1)
    assert [a.equal(b) for a, b in zip(first, second, strict=True)] == [False, True, True]
    assert not first[1].equal(first[2])


@pytest.mark.parametrize(("cell", "width"), [("rnn", 30), ("lstm", 14), (Clockwork(modules=9), 39)])
def test_max_weights_gives_the_widest_network_within_it(cell, width):
    def count(**size):
        return sum(weight.numel() for weight in SequenceNetwork(["x"], ["y"], [0.0], cell, **size).parameters())

    assert count(max_weights=1000) == count(hidden_size=width) <= 1000 < count(hidden_size=width + 1)


def test_chorale_nll_is_summed_over_keys_and_averaged_over_predicted_frames(tmp_path):
    file = write_chorales(tmp_path / "chorales.mat")
    flags = ["--data.path", str(file), "--model.net.hidden_size", "8", "--trainer.max_epochs", "1"]
    assert main(["train", "lstm_jsb", *flags, "--out", str(tmp_path / "run")]) == 0
    run, losses = lstmlab.load(tmp_path / "run"), []
    for piece in loadmat(file)["testdata"][0]:  # one at a time, so with no padding
        p = run.model.predict(torch.tensor(piece[:-1]).float()).to_numpy()
        losses += list(-np.log(np.where(piece[1:], p, 1 - p)).sum(1))
    assert run.metrics["test/nll"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert run.metrics["baseline/constant/loss"] < 88 * math.log(2) / 2


def test_a_file_of_another_layout_is_refused(tmp_path):
    (tmp_path / "text.mat").write_text("no MATLAB file")
    savemat(tmp_path / "numbers.mat", dict.fromkeys(["traindata", "validdata", "testdata"], np.ones((3, 88))))
    for name in ("text.mat", "numbers.mat"):
        with pytest.raises(UserError, match="not laid out as"):
            Chorales(tmp_path / name).setup("fit")


def test_an_lstm_learns_the_grammar_and_predicts_from_symbols(tmp_path, capsys):
    assert main(["train", "lstm_reber", "--trainer.max_epochs", "6", "--out", str(tmp_path)]) == 0
    run = lstmlab.load(tmp_path)
    assert run.metrics["test/loss"] == pytest.approx(7 * math.log(2) / 11, abs=0.02)
    assert [run.predict(f"B {key} B T X S E").iloc[-1].idxmax() for key in "TP"] == ["T", "P"]
    assert main(["predict", str(tmp_path), "B Q"]) == 2
    assert "Unknown symbol 'Q'" in capsys.readouterr().err


def test_two_processes_learn_what_one_does(command):
    line = "train lstm_order --data.lag 10 --data.samples 64 --trainer.max_epochs 2 --model.draw false"
    command(f"{line} --out one")
    assert two_nodes(f"{line} --out two") == [0, 0]
    assert lstmlab.load("two").metrics == pytest.approx(lstmlab.load("one").metrics, rel=1e-3)
