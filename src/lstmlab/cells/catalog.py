"""The cells that have a name. Importing this does not import torch."""

from __future__ import annotations  # `inspect.signature` would evaluate names that only type checkers see

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from lstmlab.errors import UserError, unknown

if TYPE_CHECKING:
    from lstmlab.cells.contract import Cell


class Entry(NamedTuple):
    module: str
    class_name: str
    summary: str


CELLS = {
    "rnn": Entry("ungated", "RNN", "Elman's network: tanh, sigmoid, relu or linear"),
    "cec": Entry("ungated", "CEC", "the constant error carousel: a running sum, no gates"),
    "lstm1997": Entry("original", "LSTM1997", "the original LSTM: memory blocks, no forget gate"),
    "lstm": Entry("lstm", "LSTM", "the modern LSTM, as torch.nn.LSTM"),
    "peephole": Entry("lstm", "Peephole", "an LSTM whose gates see the cell state"),
    "coupled": Entry("lstm", "Coupled", "an LSTM that writes as much as it forgets"),
    "gru": Entry("gru", "GRU", "the gated recurrent unit, as torch.nn.GRU"),
    "gru_cho": Entry("gru", "GRUCho", "Cho's GRU: reset first, then the product"),
    "depth_gated": Entry("lstm", "DepthGated", "a peephole LSTM with a gate from the cell state below"),
    "clockwork": Entry("ungated", "Clockwork", "an RNN in modules that tick at periods 1, 2, 4, ..."),
    "nig": Entry("odyssey", "NIG", "peephole without the input gate"),
    "nfg": Entry("odyssey", "NFG", "peephole without the forget gate"),
    "nog": Entry("odyssey", "NOG", "peephole without the output gate"),
    "niaf": Entry("odyssey", "NIAF", "peephole without the input's tanh"),
    "noaf": Entry("odyssey", "NOAF", "peephole without the output's tanh"),
    "cifg": Entry("odyssey", "CIFG", "peephole with input and forget gates coupled"),
    "fgr": Entry("odyssey", "FGR", "peephole whose gates see the previous gates"),
    "slstm": Entry("lstm", "SLSTM", "xLSTM's scalar cell: an exponential input gate and a normaliser"),
    "mingru": Entry("gru", "MinGRU", "a GRU whose gate sees only the input"),
    "minlstm": Entry("gru", "MinLSTM", "an LSTM whose gates see only the input"),
    "layer_norm_lstm": Entry("lstm", "LayerNormLSTM", "an LSTM with layer norm on each gate and on the cell state"),
    "zoneout": Entry("lstm", "Zoneout", "an LSTM whose units keep their previous state at random"),
    "mogrifier": Entry("lstm", "Mogrifier", "an LSTM whose input and state first gate each other"),
    "mlstm": Entry("lstm", "MLSTM", "xLSTM's matrix memory of keys and values; not fused"),
}


def make_cell(cell: str | Cell | type[Cell]) -> Cell:
    """The cell that a name, a Cell subclass or a Cell stands for."""
    from lstmlab.cells.contract import Cell

    if isinstance(cell, str):
        if cell not in CELLS:
            raise unknown("cell", cell, CELLS)
        return getattr(import_module("lstmlab.cells"), CELLS[cell].class_name)()
    if isinstance(cell, type) and issubclass(cell, Cell):
        return cell()
    if isinstance(cell, Cell):
        return cell
    raise UserError(f"{cell!r} is not a cell. Give a name such as 'lstm', or a subclass of lstmlab.Cell.")
