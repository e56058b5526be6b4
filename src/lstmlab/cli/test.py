"""Score a run's best checkpoint again, and rewrite its metrics.json."""

from argparse import ArgumentParser, Namespace

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    options.add_settings(parser)


def run(args: Namespace) -> None:
    folder = RunFolder.open(args.folder)
    with heavy_imports():
        from lstmlab.training.training import test

    test(folder, args.config, args.overrides, args.trust)
