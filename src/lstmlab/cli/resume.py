"""Continue a run from its last finished epoch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    options.add_settings(parser)
    parser.add_argument("--out", type=Path, metavar="COPY", help="continue in a copy, and leave RUN as it is")


def run(args: Namespace) -> None:
    folder = RunFolder.open(args.folder)
    with heavy_imports():
        from lstmlab.training.training import resume

    resume(folder, args.config, args.overrides, args.out, args.trust)
