"""Probes: what a study measures besides an experiment's own scores."""

from abc import ABC, abstractmethod
from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

from lstmlab.tasks.base import Report
from lstmlab.training.loading import Run


class Probe(ABC):
    """A measurement made in each trial of a study. Its constructor's arguments are the study's `probe.` settings."""

    @abstractmethod
    def measure(self, run: Run) -> Report:
        """Scores, tables and figures. torch has been seeded. In a study with no experiment, `run` is None."""


def read_curves(run: Path) -> pd.DataFrame:
    """What a run logged to TensorBoard: a column `step`, and one for each curve, blank where it has no point."""
    events = EventAccumulator(str(run), size_guidance={SCALARS: 0}).Reload()  # 0 keeps every point
    curves = {name: {event.step: event.value for event in events.Scalars(name)} for name in events.Tags()[SCALARS]}
    return pd.DataFrame(curves, dtype="float32").sort_index().rename_axis("step").reset_index()
