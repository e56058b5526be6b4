"""Train an experiment, then test its best checkpoint."""

from argparse import ArgumentParser, Namespace

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import check_unused
from lstmlab.training.settings import compose


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("experiment", metavar="EXP", help="a name from `lstmlab list`, or a YAML file")
    options.add_new_run(parser)


def run(args: Namespace) -> None:
    settings = compose(args.experiment, args.config, args.overrides)
    check_unused(args.out)
    with heavy_imports():
        from lstmlab.training.training import train

    train(settings, args.out)
