"""Show the settings in which runs differ, beside their scores."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.training.loading import compare


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="run folders")


def run(args: Namespace) -> None:
    table = compare(*args.runs)
    cells = table.map(options.spelled, na_action="ignore").astype(object).where(table.notna(), "-")
    print(cells.T.to_string())  # a column for each run: names of settings are too long to stand side by side
