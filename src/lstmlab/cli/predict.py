"""Use a trained run on new data, with no refit."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from lstmlab.cli import options
from lstmlab.errors import UserError
from lstmlab.files import replacing, write_text
from lstmlab.training.loading import Run


def add_arguments(parser: ArgumentParser) -> None:
    options.add_stored_run(parser)
    parser.add_argument("input", metavar="INPUT", help="a table, an image, a folder of images, or a prompt")
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    options.add_reading(parser)
    parser.set_defaults(overrides={})  # the same options as `train` spells them, which is how some messages name them
    series = parser.add_argument_group("for a forecaster")
    series.add_argument("--horizon", type=int, metavar="H", help="how many rows ahead; default: as it was trained")
    series.add_argument("--future", metavar="FILE", help="the coming values of the known inputs")
    text = parser.add_argument_group("for a language model")
    text.add_argument("--length", type=int, metavar="N", help="characters or words to write")
    text.add_argument("--temperature", type=float, metavar="T", help="0 always takes the likeliest")
    text.add_argument("--seed", type=int, metavar="N")


def run(args: Namespace) -> None:
    stored = Run(args.folder, args.trust)
    if args.output and args.output.resolve() in [
        Path(os.path.realpath(file)) for file in (args.input, args.future) if file
    ]:
        raise UserError("--output names an input file, which would be lost. Give it another name.")
    given = {
        name: getattr(args, name) for name in ("horizon", "future", "length", "temperature", "seed", *options.READING)
    }
    given |= {name.removeprefix("data.reading."): value for name, value in args.overrides.items()}
    given = {name: value for name, value in given.items() if value is not None}
    answer = stored.predict(args.input, **given)
    if not hasattr(answer, "columns"):
        write_text(args.output, f"{answer}\n") if args.output else print(answer)
        return
    from lstmlab.tables import write_csv

    with replacing(args.output) if args.output else nullcontext(sys.stdout) as destination:
        write_csv(answer, destination)
