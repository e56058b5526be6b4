"""Write a forecaster, classifier or language model as an ONNX file, which runs without lstmlab or PyTorch."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from lstmlab.cli import options
from lstmlab.errors import UserError
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: RUN/model.onnx")


def run(args: Namespace) -> None:
    if not args.folder.is_file():
        RunFolder.open(args.folder)
    if args.output and (args.output.suffix.lower() != ".onnx" or args.output.is_dir()):
        raise UserError(f"--output takes a file name that ends in .onnx; got {args.output}.")
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"Exporting needs {', '.join(missing)}. In lstmlab's folder, run: pip install '.[onnx]'")
    with heavy_imports():
        from lstmlab.training.export.writing import export
        from lstmlab.training.loading import load

    default = args.folder.with_suffix(".onnx") if args.folder.is_file() else args.folder / "model.onnx"
    print(export(load(args.folder, args.trust), args.output or default))
