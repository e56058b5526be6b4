"""Recurrent layers: `Recurrent` runs any cell, and `LSTM`, `GRU` and `RNN` replace torch's. Needs no Lightning."""

from lstmlab.nn.dropin import GRU, LSTM, RNN, accelerate
from lstmlab.nn.recurrent import Recurrent

__all__ = ["GRU", "LSTM", "RNN", "Recurrent", "accelerate"]
