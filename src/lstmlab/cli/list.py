"""Show the experiments, studies, configs and cells, a line each."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cells.catalog import CELLS
from lstmlab.runs.settings import available


def add_arguments(parser: ArgumentParser) -> None:
    """The command takes none."""


def run(args: Namespace) -> None:
    kinds = {"Experiments": "experiment", "Studies": "study", "Configs": "config"}
    groups = {title: {name: _headline(file) for name, file in available(kind).items()} for title, kind in kinds.items()}
    groups["Cells"] = {name: cell.summary for name, cell in CELLS.items()}
    width = max(len(name) for group in groups.values() for name in group)
    for title, group in groups.items():
        print(title, *(f"  {name:{width}}  {summary}" for name, summary in group.items()), "", sep="\n")


def _headline(file: Path) -> str:
    first_line = file.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
    return first_line.lstrip("# ") if first_line.startswith("#") else ""
