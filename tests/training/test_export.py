import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import lstmlab
from lstmlab.cells import CELLS
from lstmlab.cli.main import main
from lstmlab.errors import UserError
from lstmlab.networks.language import NextToken
from lstmlab.tasks.base import ExportSpec
from lstmlab.tasks.language import LanguageModel
from lstmlab.training.export import convert, export

onnxruntime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)


class Exported:
    def __init__(self, folder, experiment, *flags):
        assert main(["train", *experiment.split(), *map(str, flags), "--out", str(folder / "run")]) == 0
        assert main(["export", str(folder / "run"), "--output", str(folder / "model.onnx")]) == 0
        self.run, self.session = lstmlab.load(folder / "run"), onnxruntime.InferenceSession(folder / "model.onnx")
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {name: json.loads(value) for name, value in stored.items()}

    def __call__(self, **inputs):
        return self.session.run(None, inputs)

    def assert_classifies_alike(self, source, **inputs):
        ours = self.run.predict(source)[[f"p({name})" for name in self.metadata["classes"]]]
        np.testing.assert_allclose(self(**inputs)[0], ours, atol=1e-5)


def test_every_cell_takes_any_batch_and_length():
    """All in one graph, because each export has a fixed cost."""
    torch.manual_seed(0)
    options = {"depth_gated": {"num_layers": 2}, "gru": {"bidirectional": True}}
    layers = [lstmlab.Recurrent(c, 3, 8, batch_first=True, backend="reference", **options.get(c, {})) for c in CELLS]
    examples = {"x": torch.randn(2, 5, 3), "lengths": torch.tensor([5, 3])}

    def graph(x, lengths):
        return [layer(x, None, lengths)[0] for layer in layers]

    content = convert(ExportSpec(nn.ModuleList(layers), examples, [*CELLS], {}, ["x"], graph))
    assert len(content) < 16_000 * len(CELLS) and b"lstmlab/cells" not in content
    session = onnxruntime.InferenceSession(content)
    for lengths in map(torch.tensor, ([1], [100, 1, 77])):
        x = torch.randn(len(lengths), int(lengths.max()), 3)
        answers = session.run(None, {"x": x.numpy(), "lengths": lengths.numpy()})
        for cell, theirs, ours in zip(CELLS, answers, graph(x, lengths), strict=True):
            np.testing.assert_allclose(theirs, ours.detach(), atol=1e-4, rtol=1e-4, err_msg=cell)


@pytest.mark.parametrize("experiment", ["cnn_digits --model.net.widths [4]", "lstm_digits"])
def test_image_classifiers(tmp_path, experiment):
    model, images = Exported(tmp_path, f"{experiment} --config smoke"), RANDOM.random((5, 1, 8, 8), np.float32)
    model.assert_classifies_alike(images, images=images)


def test_table_and_sequence_classifiers_take_the_users_units_and_blanks(tmp_path):
    ids = np.repeat(np.arange(40), 3)
    frame = pd.DataFrame({"id": ids, "size": RANDOM.normal(500, 90, 120), "kind": RANDOM.choice(["a", "b"], 120)})
    frame.assign(label=np.where(ids % 2, "cat", "dog")).to_csv(tmp_path / "a.csv", index=False)
    new = pd.DataFrame({"id": [1, 1, 1, 2], "size": [400, np.nan, 650, 500], "kind": list("abba")})
    rows = np.column_stack([new["size"], new.kind == "a", new.kind == "b"]).astype(np.float32)
    flags = "--config", "smoke", "--data.path", tmp_path / "a.csv", "--data.features", "[size, kind]"

    table = Exported(tmp_path / "table", "bp_table", *flags)
    assert table.metadata == {"classes": ["cat", "dog"], "columns": ["size", "kind=a", "kind=b"]}
    table.assert_classifies_alike(new, rows=rows)
    sequences = Exported(tmp_path / "sequences", "lstm_classify", *flags)
    sequences.assert_classifies_alike(new, sequences=rows[[[0, 1, 2], [3, 0, 0]]], lengths=np.array([3, 1]))


def test_a_regression_answers_in_the_labels_units(tmp_path):
    table = pd.DataFrame({"x": RANDOM.normal(size=60), "label": RANDOM.normal(500, 90, 60)})
    table.to_csv(tmp_path / "a.csv", index=False)
    model = Exported(tmp_path, "bp_table --config smoke --data.path", tmp_path / "a.csv")
    (prediction,) = model(rows=table[["x"]].to_numpy(np.float32))
    np.testing.assert_allclose(prediction, model.run.predict(table).prediction, rtol=1e-5)


def test_sequence_to_sequence_decodes_within_the_file(tmp_path):
    model = Exported(tmp_path, "lstm_seq2seq --config smoke --data.samples 200 --model.net.hidden_size 8")
    source, lengths, _ = model.run.data().splits.test[torch.arange(5)]
    (target,) = model(source=source.numpy(), lengths=lengths.numpy())
    np.testing.assert_array_equal(target, model.run.model.net.generate(source, lengths))


def test_next_step_forecaster(tmp_path):
    model = Exported(tmp_path, "lstm_stock --config smoke --model.optimization.learning_rate 0.1")
    frame = model.run.data().frame
    (row,) = model(rows=frame.to_numpy(np.float32)[None, -50:])
    np.testing.assert_allclose(row, model.run.predict(frame)[model.metadata["columns"]][:1], rtol=1e-5)
    assert not np.allclose(row, frame[-1:], rtol=1e-4)


def test_a_language_models_state_is_one_tensor():
    model = LanguageModel(NextToken(2, hidden_size=5, num_layers=3), ["?", "a"])
    assert model.export_spec({}, None).inputs["state"].shape[1:] == (2, 3, 5)


@pytest.mark.filterwarnings("ignore:MLSTM runs on the slower")
def test_a_language_model_goes_on_from_its_state(tmp_path):
    """With a cell whose states differ in shape."""
    (tmp_path / "a.txt").write_text("".join(RANDOM.choice(list("abc \n"), 5000)))
    net = "--model.net.cell mlstm --model.net.hidden_size 4 --model.net.num_layers 2"
    model = Exported(tmp_path, f"lstm_text --config smoke {net} --data.path", tmp_path / "a.txt")
    tokens = RANDOM.integers(len(model.metadata["vocabulary"]), size=(3, 10))
    _, state = model(tokens=tokens[:, :9], state=np.zeros((3, 4, 2, 16), np.float32))
    logits, _ = model(tokens=tokens[:, 9:], state=state)
    whole, _ = model.run.model.net(torch.tensor(tokens.T))
    np.testing.assert_allclose(logits[:, 0], whole[-1].detach(), atol=1e-4, rtol=1e-3)


OWN_DATA = """
import torch
from lstmlab.data.base import DataModule, Rows, Splits

class Points(DataModule):
    def split(self):
        self.facts = {"classes": ["a", "b"], "num_classes": 2, "input_size": 6}
        return Splits(*[Rows(torch.randn(4, 2, 3), torch.arange(4) % 2)] * 3)
"""


def test_a_classifier_of_the_users_own_data_takes_its_shapes_from_a_batch(command, tmp_path):
    (tmp_path / "own_points.py").write_text(OWN_DATA)
    model = Exported(tmp_path, "bp_digits --config smoke", "--data", "{class_path: own_points.Points, init_args: {}}")
    x = torch.randn(7, 2, 3)
    np.testing.assert_allclose(model(input_0=x.numpy())[0], model.run.model(x).softmax(-1).detach(), atol=1e-6)


def run_of(spec):
    return SimpleNamespace(model=SimpleNamespace(export_spec=lambda *_: spec), facts={}, data=None)


class MixedTypes(nn.Module):
    def forward(self, single, double, whole):
        return single + whole, double.cumsum(1)


def test_a_tasks_own_module_keeps_the_types_of_its_inputs(tmp_path):
    inputs = {"single": torch.rand(2, 3), "double": torch.rand(2, 3).double(), "whole": torch.ones(2, 3).long()}
    path = export(run_of(ExportSpec(MixedTypes(), inputs, ["a", "b"])), str(tmp_path / "model.onnx"))
    new = {"single": np.ones((1, 3), "f"), "double": np.array([[1e12, 0.5, 0.25]]), "whole": np.array([[1, 2, 3]])}
    a, b = onnxruntime.InferenceSession(path).run(None, new)
    assert a.tolist() == [[2, 3, 4]] and b.tolist() == [[1e12, 1e12 + 0.5, 1e12 + 0.75]]


def test_a_file_that_answers_differently_is_not_written(tmp_path):
    noisy = ExportSpec(nn.Identity(), {"x": torch.ones(2, 3)}, ["y"], forward=lambda x: x + torch.randn_like(x))
    with pytest.raises(UserError, match="nothing was written"):
        export(run_of(noisy), tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_a_network_that_cannot_be_exported_gets_a_message():
    with pytest.raises(UserError, match="cannot be written as ONNX"):
        convert(ExportSpec(nn.Identity(), {"x": torch.ones(2, 3)}, ["y"], forward=lambda x: x if x.sum() > 0 else -x))


def test_mistakes_are_named_and_overwrite_nothing(tmp_path, capsys, monkeypatch):
    run = str(tmp_path)
    assert main(["train", "lstm_order", "--config", "smoke", "--out", run]) == 0
    assert main(["export", run]) == 2
    assert "export_spec" in capsys.readouterr().err
    assert main(["export", run, "--output", str(tmp_path / "config.yaml")]) == 2
    assert "ends in .onnx" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["export", run]) == 2
    assert ".[onnx]" in capsys.readouterr().err
