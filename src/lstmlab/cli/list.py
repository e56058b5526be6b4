"""Show the experiments, studies, configs and cells, a line each."""

from argparse import ArgumentParser, Namespace

from lstmlab.cells.catalog import CELLS
from lstmlab.training.settings import available, headline


def add_arguments(parser: ArgumentParser) -> None:
    """The command takes none."""


def run(args: Namespace) -> None:
    kinds = {"Experiments": "experiment", "Studies": "study", "Configs": "config"}
    groups = {title: {name: headline(file) for name, file in available(kind).items()} for title, kind in kinds.items()}
    groups["Cells"] = {name: cell.summary for name, cell in CELLS.items()}
    width = max(len(name) for group in groups.values() for name in group)
    for title, group in groups.items():
        print(title, *(f"  {name:{width}}  {summary}" for name, summary in group.items()), "", sep="\n")
