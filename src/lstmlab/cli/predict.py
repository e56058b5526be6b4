"""Use a trained run on new data, with no refit."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.errors import UserError
from lstmlab.files import replacing, write_text
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    parser.add_argument("input", metavar="INPUT", help="a table, an image, a folder of images, or a prompt")
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    options.add_reading(parser)
    parser.set_defaults(overrides={})  # the same options as `train` spells them, which is how some messages name them
    text = parser.add_argument_group("for a language model")
    text.add_argument("--length", type=int, metavar="N", help="characters or words to write")
    text.add_argument("--temperature", type=float, metavar="T", help="0 always takes the likeliest")
    text.add_argument("--seed", type=int, metavar="N")


def run(args: Namespace) -> None:
    if not args.folder.is_file():
        RunFolder.open(args.folder)
    if args.output and args.output.resolve() == Path(os.path.realpath(args.input)):
        raise UserError("--output names the input file, which would be lost. Give it another name.")
    with heavy_imports():
        from lstmlab.tables import write_csv
        from lstmlab.training.loading import load

    given = {name: getattr(args, name) for name in ("length", "temperature", "seed", *options.READING)}
    given |= {name.removeprefix("data.reading."): value for name, value in args.overrides.items()}
    given = {name: value for name, value in given.items() if value is not None}
    answer = load(args.folder, args.trust).predict(args.input, **given)
    if not hasattr(answer, "columns"):
        write_text(args.output, f"{answer}\n") if args.output else print(answer)
    elif args.output:
        with replacing(args.output) as scratch:
            write_csv(answer, scratch)
    else:
        write_csv(answer, sys.stdout)
