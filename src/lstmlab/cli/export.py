"""Write a run's model as an ONNX file, which runs without lstmlab or PyTorch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: RUN/model.onnx")


def run(args: Namespace) -> None:
    if not args.folder.is_file():
        RunFolder.open(args.folder)
    with heavy_imports():
        from lstmlab.training.export import describe, export
        from lstmlab.training.loading import load

    beside_checkpoint = args.folder.with_suffix(".onnx") if args.folder.is_file() else None
    path = export(load(args.folder, args.trust), args.output or beside_checkpoint)
    print(describe(path), f"Wrote {path} ({path.stat().st_size / 1000:,.0f} kB), checked in onnxruntime.", sep="\n")
