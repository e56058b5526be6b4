"""Test a claim: run an experiment across cells, settings and seeds, and report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="NAME", help="a name from `lstmlab list`, or a YAML file")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, metavar="N", help="trials at once; default: one a core, up to 8")
    where.add_argument("--dask", metavar="ADDRESS", help="run the trials on the Dask cluster with this scheduler")
    parser.add_argument("--seeds", type=int, metavar="N", help="default: as the study says")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="continued if it holds this study; default: runs/studies/NAME/version_N"
    )
    options.add_settings(parser)


def run(args: Namespace) -> None:
    from lstmlab.studies.running import forked_workers, study

    given = {name: getattr(args, name) for name in ("config", "overrides", "seeds", "out", "jobs", "dask")}
    with forked_workers():
        study(args.study, **given, verbose=True)
