"""Write a run's model as an ONNX file, which runs without lstmlab or PyTorch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.training.loading import Run


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: RUN/model.onnx")


def run(args: Namespace) -> None:
    path = Run(args.folder, args.trust).export(args.output)
    from lstmlab.training.export import describe

    print(describe(path), f"Wrote {path} ({path.stat().st_size / 1000:,.0f} kB), checked in onnxruntime.", sep="\n")
