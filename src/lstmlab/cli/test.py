"""Score a run's best checkpoint again, and rewrite its metrics.json."""

from argparse import ArgumentParser, Namespace

from lstmlab.cli import options
from lstmlab.training.loading import Run


def add_arguments(parser: ArgumentParser) -> None:
    options.add_rerun(parser)


def run(args: Namespace) -> None:
    Run(args.folder, args.trust).test(args.overrides, config=args.config, new_data=args.new_data, verbose=True)
