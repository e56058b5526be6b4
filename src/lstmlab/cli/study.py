"""Test a claim: run an experiment across cells, settings and seeds, and report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lstmlab.cli import options
from lstmlab.errors import UserError
from lstmlab.imports import heavy_imports

_MOST_JOBS = 8  # by default: each worker holds its own data and model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="NAME", help="a name from `lstmlab list`, or a YAML file")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, metavar="N", help=f"trials at once; default: one a core, up to {_MOST_JOBS}")
    where.add_argument("--dask", metavar="ADDRESS", help="run the trials on the Dask cluster with this scheduler")
    parser.add_argument("--seeds", type=int, metavar="N", help="default: as the study says")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="continued if it holds this study; default: runs/studies/NAME/version_N"
    )
    options.add_settings(parser)


def run(args: Namespace) -> None:
    from lstmlab.studies.folder import check_out
    from lstmlab.studies.reading import read_study

    if args.jobs is not None and args.jobs < 1:
        raise UserError(f"--jobs must be at least 1; got {args.jobs}.")
    study = read_study(args.study, args.config, args.overrides, args.seeds)
    check_out(study, args.out)
    from joblib import cpu_count

    from lstmlab.studies.workers import dask_workers, local_workers

    jobs = min(args.jobs or min(cpu_count(), _MOST_JOBS), study.size)
    with dask_workers(args.dask) if args.dask else local_workers(jobs) as workers:
        with heavy_imports():
            from lstmlab.studies.running import run_study

        run_study(study, args.out, workers)
