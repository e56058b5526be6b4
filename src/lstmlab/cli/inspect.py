"""Look inside a trained run: gates, memory and gradient flow, or a CNN's kernels."""

from argparse import ArgumentParser, Namespace

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)


def run(args: Namespace) -> None:
    folder = RunFolder.open(args.folder)
    with heavy_imports():
        from lstmlab.analysis.inspection import inspect
        from lstmlab.training.loading import load

    report = inspect(load(folder.path, args.trust))
    print(report.texts["inspection"], f"Figures: {folder.figures}", sep="\n\n")
