"""Train an experiment, then test its best checkpoint."""

import inspect
from argparse import Action, ArgumentParser, Namespace
from typing import Any

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.loading import train
from lstmlab.training.settings import compose


class _Help(Action):
    """After an experiment's name, `--help` also lists its settings."""

    def __call__(self, parser: ArgumentParser, args: Namespace, *_: Any) -> None:
        settings = args.experiment and compose(args.experiment, args.config, args.overrides)
        parser.print_help()
        if settings:
            with heavy_imports():
                from lstmlab.training.experiment import describe_settings

            print(f"\nsettings of {args.experiment}:")
            rows = describe_settings(settings)
            width = max(len(flag) for flag, _, _ in rows)
            for flag, value, kind in rows:
                shown = "(from the data, or required)" if value is inspect.Parameter.empty else options.spelled(value)
                print(f"  --{flag:{width}}  {shown:16}  {kind}".rstrip())
            print("  and every other argument of Lightning's Trainer, as --trainer.NAME")
        parser.exit()


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-h", "--help", action=_Help, nargs=0, help="show this; after EXP, its settings too")
    parser.add_argument("experiment", metavar="EXP", help="a name from `lstmlab list`, or a YAML file")
    options.add_new_run(parser)


def run(args: Namespace) -> None:
    train(args.experiment, args.overrides, config=args.config, out=args.out, verbose=True)
