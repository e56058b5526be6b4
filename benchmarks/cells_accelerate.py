"""Trains neuralforecast's recurrent models with and without `lstmlab.accelerate`, and compares time and loss.

Run it with a Python that has both lstmlab and neuralforecast. See docs/performance.md.
"""

import argparse
import logging
import statistics
import time
import warnings
from importlib.metadata import version

import numpy as np
import pandas as pd
import torch
from cells import table, without_page_faults

import lstmlab

HORIZON, SERIES, HOURS = 24, 8, 2000


def hourly_series():
    """Daily and weekly cycles with noise."""
    random, hours = np.random.default_rng(0), np.arange(HOURS)
    frames = []
    for name in range(SERIES):
        cycles = sum(random.uniform(1, 3) * np.sin(2 * np.pi * (hours / p + random.random())) for p in (24, 168))
        times = pd.date_range("2020-01-01", periods=HOURS, freq="h")
        frames.append(pd.DataFrame({"unique_id": name, "ds": times, "y": 10 + cycles + random.normal(0, 0.3, HOURS)}))
    return pd.concat(frames, ignore_index=True)


def fit(kind, frame, steps, accelerated):
    """The seconds that a whole `fit` takes, and its training loss at each step. The model has its default sizes."""
    from neuralforecast import NeuralForecast, models

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    schedule = {"max_steps": steps, "num_lr_decays": 1}  # after the last step; torch refuses the default
    model = getattr(models, kind)(h=HORIZON, input_size=3 * HORIZON, accelerator="cpu", **schedule, **quiet)
    start = time.perf_counter()
    forecaster = NeuralForecast([lstmlab.accelerate(model) if accelerated else model], freq="h")
    forecaster.fit(frame)
    return time.perf_counter() - start, np.array([loss for _, loss in forecaster.models[0].train_trajectories])


def compare(kind, frame, steps, turns):
    for accelerated in (False, True):  # imports and compiles
        fit(kind, frame, 1, accelerated)
    runs = [[fit(kind, frame, steps, accelerated) for accelerated in (False, True)] for _ in range(turns)]
    theirs, ours = (statistics.median(seconds for seconds, _ in side) for side in zip(*runs, strict=True))
    (_, expected), (_, losses) = runs[0]
    gap = np.abs(losses / expected - 1).max()
    return kind, theirs, ours, theirs / ours, f"{expected[-1]:.4f}", f"{losses[-1]:.4f}", f"{gap:.0e}"


if __name__ == "__main__":
    without_page_faults()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=["LSTM", "GRU", "RNN"], default=["LSTM", "GRU"])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="pytorch_lightning|neuralforecast")
    title = f"neuralforecast {version('neuralforecast')}, {options.steps} steps, {torch.get_num_threads()} threads"
    header = [
        "model",
        "plain, s",
        "accelerated, s",
        "ratio",
        "last loss",
        "accelerated",
        "largest relative gap in loss",
    ]
    table(title, header, (compare(kind, hourly_series(), options.steps, options.turns) for kind in options.models))
