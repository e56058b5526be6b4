"""Look inside a trained run: gates, memory and gradient flow, or a CNN's kernels."""

from argparse import ArgumentParser, Namespace

from lstmlab.cli import options
from lstmlab.training.loading import Run


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)


def run(args: Namespace) -> None:
    report = Run(args.folder, args.trust).inspect()
    print(report.texts["inspection"], f"Figures: {args.folder / 'figures'}", sep="\n\n")
