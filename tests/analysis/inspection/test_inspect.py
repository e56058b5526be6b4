import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningModule
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader

from lstmlab import Recurrent, load
from lstmlab.analysis.inspection.capture import capture
from lstmlab.analysis.inspection.recurrent import plot_gradient
from lstmlab.cli.main import main
from lstmlab.figures import save_figure

MEMORY = {"gates", "half_life", "saturation", "gradient_by_lag", "forgetting"}
X = torch.randn(3, 9, 2)


def trained(experiment, out):
    assert main(["train", *experiment.split(), "--config", "smoke", "--out", str(out)]) == 0
    return str(out)


@pytest.mark.parametrize(
    ("experiment", "figures", "finding"),
    [
        ("lstm_text --model.net.hidden_size 8", MEMORY, "Half-life of c"),
        ("lstm_digits --model.net.cell cec", {"gates", "half_life", "gradient_by_lag"}, "median over 8"),
        ("forecast --model.tune never --data.horizon 3", MEMORY, "backtested.net.recurrent: LSTM"),
        ("cnn_digits --model.net.widths [4]", {"kernels", "feature_maps", "patches"}, "sees 3 by 3 pixels"),
    ],
)
def test_inspect_leaves_figures_events_and_a_summary(tmp_path, capsys, experiment, figures, finding):
    run = trained(experiment, tmp_path)
    before, metrics = set(tmp_path.glob("figures/*")), (tmp_path / "metrics.json").read_text()
    curves = EventAccumulator(run).Reload().Tags()["scalars"]
    assert main(["inspect", run]) == 0
    printed = capsys.readouterr().out
    assert finding in printed and all(f"  {name}.png\n    " in printed for name in figures)
    assert {path.stem for path in set(tmp_path.glob("figures/*")) - before} == figures
    tags = EventAccumulator(run).Reload().Tags()
    assert figures <= set(tags["images"]) and curves and tags["scalars"] == curves
    assert (tmp_path / "metrics.json").read_text() == metrics
    if "hidden_size 8" in experiment:
        assert pd.read_csv(tmp_path / "units.csv")["unit"].tolist() == list(range(8))


def test_a_run_with_nothing_to_inspect_says_so(tmp_path, capsys):
    assert main(["inspect", trained("bp_digits", tmp_path)]) == 2
    assert "nothing to inspect" in capsys.readouterr().err


class Plain(LightningModule):
    """Only trains, brings its own data, and steps one of its layers by hand."""

    def __init__(self):
        super().__init__()
        self.packed, self.stepped = nn.GRU(2, 4, batch_first=True), Recurrent("lstm", 2, 4, backend="reference")

    def train_dataloader(self):
        return DataLoader(X, batch_size=3)

    def training_step(self, batch, batch_idx):
        _, self.final = self.packed(pack_padded_sequence(batch, [4, 9, 6], batch_first=True, enforce_sorted=False))
        state = None
        for x in batch.unbind(1):
            output, state = self.stepped.step(x, state)
        self.log("loss", output.sum())


def test_inputs_are_caught_in_a_module_that_knows_nothing_of_lstmlab():
    model = Plain()
    caught = capture(model, None).sequences
    assert torch.equal(caught["stepped"].x, X.transpose(0, 1))
    layer, *arguments = caught["packed"]
    torch.testing.assert_close(layer(*arguments)[1], model.final)


class Stepped(Plain):
    def __init__(self, cell):
        LightningModule.__init__(self)
        self.cell = cell

    def training_step(self, batch, batch_idx):
        self.final = None
        for x in batch.unbind(1):
            self.final = self.cell(x, (*self.final,) if isinstance(self.final, tuple) else self.final)


@pytest.mark.parametrize("cell", [nn.LSTMCell(2, 4), nn.GRUCell(2, 4, False), nn.RNNCell(2, 4, nonlinearity="relu")])
def test_a_torch_cell_in_a_loop_becomes_a_layer(cell):
    model = Stepped(cell)
    layer, *arguments = capture(model, None).sequences["cell"]
    final = layer(*arguments)[1]
    torch.testing.assert_close(torch.cat(final) if isinstance(final, tuple) else final[0], _stacked(model.final))


def _stacked(state):
    return torch.stack(state) if isinstance(state, tuple) else state


def test_the_padding_of_generated_sequences_is_left_out(tmp_path):
    run = load(trained("lstm_reber --model.draw false", tmp_path))
    data = run.data()
    lengths = capture(run.model, data).sequences["net.recurrent"].lengths
    present = data.splits.test[torch.arange(len(lengths))][2]
    assert torch.equal(lengths, present.sum(1)) and lengths.min() < lengths.max()


def test_the_ticks_of_a_narrow_log_axis_are_not_source_code(tmp_path):
    figure = plot_gradient(np.array([[0.2, 0.3], [0.19, 0.31]]))
    save_figure(figure, tmp_path / "gradient.png")
    labels = [label for label in figure.axes[0].get_yticklabels(which="both") if "$" in label.get_text()]
    assert labels and all(label.get_parse_math() for label in labels)
