import json
import math
import random

import pandas as pd
import pytest
import torch
from processes import two_nodes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import cross_entropy

import lstmlab
from lstmlab.cli.main import main
from lstmlab.data.text import UNKNOWN, Dates, RotatingBatches, Streams, Text, choose_vocabulary, encode
from lstmlab.networks.language import NextToken
from lstmlab.tasks.language import LanguageModel

VERSE = "床前明月光，疑是地上霜。\n举头望明月，低头思故乡。\n"
SMALL = "--model.net.hidden_size 32 --data.batch_size 5 --data.steps 10 --model.optimization.learning_rate 0.02"


def train(path, out, flags=""):
    assert main(["train", "lstm_text", "--data.path", str(path), "--out", str(out), *f"{SMALL} {flags}".split()]) == 0
    return json.loads((out / "metrics.json").read_text())


def last_weights(run):
    return torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]


@pytest.fixture(scope="module")
def verse(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "verse.txt"
    path.write_bytes((VERSE * 60).replace("\n", "\r\n").encode("gbk"))
    return path


@pytest.fixture(scope="module")
def poet(verse):
    train(verse, verse.parent / "run", "--trainer.max_epochs 3")
    return verse.parent / "run"


def test_predict_continues_a_chinese_prompt(poet, capsys):
    assert main(["predict", str(poet), "床前明月", "--length", "22", "--temperature", "0"]) == 0
    assert capsys.readouterr().out == VERSE + "\n"


def test_sampling_is_seeded_and_takes_any_prompt(poet):
    run = lstmlab.load(poet)
    first, again, other = (run.predict("", temperature=5, length=50, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert set(first) <= set(VERSE)
    assert run.predict("never seen 🙂", length=3).startswith("never seen 🙂")
    assert main(["predict", str(poet), "床", "--temperature", "-1"]) == 2


def test_samples_follow_the_models_probabilities():
    net = NextToken(3, hidden_size=4).eval()
    net.head.weight.data.zero_()
    net.head.bias.data = torch.tensor([0.5, 0.1, 0.4]).log()
    with torch.no_grad():
        text = LanguageModel(net, [UNKNOWN, "a", "b"]).predict(("", torch.tensor([1])), 1000, temperature=1)
    assert text.count("a") / 1000 == pytest.approx(0.2, abs=0.04)


def test_every_epoch_leaves_a_sample_in_tensorboard(poet):
    events = EventAccumulator(str(poet)).Reload().Tensors("sample/text_summary")
    assert len({event.step for event in events}) == 3
    assert "明月" in events[-1].tensor_proto.string_val[0].decode()


@pytest.mark.parametrize("unit", ["character", "word"])
def test_bits_per_character_approach_the_entropy_of_the_source(tmp_path, unit):
    words = random.Random(0).choices([" cat", " dog", " eel", " fox"], k=3000)  # 2 bits in 4 characters
    (tmp_path / "a.txt").write_text("".join(words))
    metrics = train(tmp_path / "a.txt", tmp_path / "run", f"--data.unit {unit} --trainer.max_epochs 2 --data.steps 30")
    assert metrics["test/bits_per_character"] == pytest.approx(0.52, abs=0.04)


def test_rare_words_are_spelled_out_and_new_characters_are_paid_for():
    vocabulary = choose_vocabulary("to be to be, or rot 明月 明月 to to", "word", most_words=1)
    tokens = encode("be to, rot 明?", vocabulary)
    assert [vocabulary[token] for token in tokens] == [*"be", " to", UNKNOWN, *" rot 明", UNKNOWN]
    free = {"loss": torch.zeros(len(tokens)), "token": tokens.long()}
    bits = LanguageModel(NextToken(len(vocabulary)), vocabulary).scores(free)["bits_per_character"]
    assert bits == pytest.approx(2 * math.log2(0x110000) / 13)


@pytest.mark.parametrize("cell", ["lstm", "gru", "clockwork"])
def test_carried_state_makes_the_pieces_one_sequence(cell):
    tokens, net = torch.randint(5, (38,)), NextToken(5, cell, 8).eval()
    task, streams = LanguageModel(net, list("abcde")), Streams(tokens, 1, 10)
    pieces = torch.cat([task.outputs(streams[torch.tensor([piece])])["loss"] for piece in range(4)])
    torch.testing.assert_close(pieces, cross_entropy(net(tokens[:-1, None])[0][:, 0], tokens[1:], reduction="none"))


def test_each_rank_reads_its_own_unbroken_streams_and_together_all_the_text():
    seen = []
    for rank in range(2):
        loader = RotatingBatches(Streams(torch.arange(101), 3, 7), seed=1, rank=rank, ranks=2)
        inputs, targets, counted = map(torch.cat, zip(*loader, strict=True))
        assert torch.equal(targets, inputs + 1)
        assert torch.equal(inputs[1:], targets[:-1] % 100)
        seen += targets[counted].tolist()
    assert sorted(seen) == list(range(1, 101))


def test_resuming_and_validating_mid_epoch_change_nothing_and_clipping_does(verse, tmp_path):
    steady = "--model.optimization.schedule constant --trainer.max_epochs"
    train(verse, tmp_path / "straight", f"{steady} 2 --trainer.val_check_interval 10")
    train(verse, tmp_path / "resumed", f"{steady} 1")
    assert main(["resume", str(tmp_path / "resumed"), "--trainer.max_epochs", "2"]) == 0
    torch.testing.assert_close(last_weights(tmp_path / "resumed"), last_weights(tmp_path / "straight"), rtol=0, atol=0)
    clipped = train(verse, tmp_path / "clipped", f"{steady} 2 --trainer.gradient_clip_val 1e-12")
    assert clipped["test/loss"] > lstmlab.load(tmp_path / "straight").metrics["test/loss"] + 1


def test_two_processes_with_unequal_shares_train_what_one_does(verse, tmp_path):
    flags = "--model.net.dropout 0 --trainer.max_epochs 2 --trainer.limit_train_batches 5"
    train(verse, tmp_path / "one", flags)
    assert two_nodes(f"train lstm_text --data.path {verse} --out {tmp_path / 'two'} {SMALL} {flags}") == [0, 0]
    torch.testing.assert_close(last_weights(tmp_path / "two"), last_weights(tmp_path / "one"), rtol=0, atol=1e-4)


def test_the_vocabulary_knows_nothing_of_held_out_text(tmp_path):
    (tmp_path / "a.txt").write_text("v" * 50 + "ab" * 425 + "t" * 100)
    data = Text(tmp_path / "a.txt")
    data.setup("fit")
    assert data.facts["vocabulary"] == [UNKNOWN, "a", "b"]


def test_a_text_that_is_too_short_is_refused(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("Hello.")
    assert main(["train", "lstm_text", "--data.path", str(tmp_path / "a.txt"), "--out", str(tmp_path / "run")]) == 2
    assert "too few" in capsys.readouterr().err


def spelt(tokens, vocabulary):
    return ["".join(vocabulary[token] for token in row).strip() for row in tokens.tolist()]


def test_generated_dates_mean_their_targets_and_no_held_out_day_is_trained_on():
    data = Dates(samples=5000, held_out=300)
    data.setup("fit")
    batches = [part[torch.arange(len(part))] for part in data.splits]
    train, val, test = (spelt(batch[2], data.facts["target_vocabulary"]) for batch in batches)
    assert not set(train) & {*val, *test} and not set(val) & set(test)
    for text, target in zip(spelt(batches[2][0], data.facts["source_vocabulary"]), test, strict=True):
        text = text.translate(str.maketrans("年月", "--", "日"))
        assert str(pd.to_datetime(text, dayfirst="." in text).date()) == target


def test_sequence_to_sequence_is_scored_by_what_predict_writes(command):
    command("train lstm_seq2seq --trainer.max_epochs 2 --data.held_out 200 --out run")
    run = lstmlab.load("run")
    source, _, target = run.data().splits.test[torch.arange(200)]
    written = run.predict(spelt(source, run.facts["source_vocabulary"]))
    right = sum(map(str.__eq__, written, spelt(target, run.facts["target_vocabulary"]), strict=True)) / 200
    assert run.metrics["test/accuracy"] == pytest.approx(right) and right > 0.5
    assert command("predict run '  3rd of MARCH   1997'").out == run.predict(["3rd of march 1997"])[0] + "\n"
    assert "never read '?'" in command("predict run 'when?'", status=2).err
    assert "empty" in command("predict run ''", status=2).err
