"""Probes: what a study measures besides an experiment's own scores."""

from abc import ABC, abstractmethod

from lstmlab.tasks.base import Report
from lstmlab.training.loading import Run


class Probe(ABC):
    """Its constructor's arguments are a study's `probe.` settings."""

    @abstractmethod
    def measure(self, run: Run) -> Report:
        """Scores, tables and figures. torch has been seeded. In a study with no experiment, `run` is None."""
