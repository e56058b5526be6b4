"""Continue a run from its last finished epoch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.training.loading import Run


def add_arguments(parser: ArgumentParser) -> None:
    options.add_rerun(parser)
    parser.add_argument("--out", type=Path, metavar="COPY", help="continue in a copy, and leave RUN as it is")


def run(args: Namespace) -> None:
    stored = Run(args.folder, args.trust)
    stored.resume(args.overrides, config=args.config, out=args.out, new_data=args.new_data, verbose=True)
