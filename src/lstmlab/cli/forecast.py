"""Forecast columns of your own table, with a backtest and 90% intervals."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lstmlab.cli import options
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder, check_unused, new_version
from lstmlab.training.settings import Settings, compose

if TYPE_CHECKING:
    import pandas as pd

    from lstmlab.tables import SeriesReading
    from lstmlab.training.loading import Run

Names = str | Sequence[str] | None

_COLUMNS = {
    "inputs": "other columns whose past may help; none is used unless named",
    "known": "columns known in advance; give their future values in rows with an empty target",
    "time": "the time column or columns, or `none`; found if not given",
    "id": "what tells several series apart; they share one model",
}
_CHOSEN = "default: chosen from the data"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, gzip, xlsx or Parquet")
    parser.add_argument("--target", nargs="+", action="extend", required=True, metavar="COL", help="what to forecast")
    parser.add_argument("--horizon", type=int, required=True, metavar="H", help="how many rows ahead")
    for name, text in _COLUMNS.items():
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar="COL", help=text)
    options.add_reading(parser)
    parser.add_argument("--cell", metavar="NAME", help="from `lstmlab list`; default: lstm")
    parser.add_argument("--strategy", choices=["direct", "recursive"], help="default: direct")
    parser.add_argument("--window", type=int, metavar="ROWS", help=f"how far back the model reads; {_CHOSEN}")
    parser.add_argument("--season", type=int, nargs="+", metavar="ROWS", help=f"1 for none; {_CHOSEN}")
    parser.add_argument("--transform", choices=["none", "sqrt", "log"], help=_CHOSEN)
    options.add_new_run(parser)


def run(args: Namespace) -> None:
    chosen = _chosen(args.horizon, args.cell, args.strategy, args.window, args.season, args.transform)
    from lstmlab.tables import SeriesReading

    reading = SeriesReading.of({name: getattr(args, name) for name in ("target", *_COLUMNS, *options.READING)})
    _train(args.file, reading, chosen | args.overrides, args.config, args.out, verbose=True)


def forecast(
    source: "pd.DataFrame | str | Path",
    target: Names,
    horizon: int,
    *,
    cell: str | None = None,
    strategy: str | None = None,
    window: int | None = None,
    season: int | Sequence[int] | None = None,
    transform: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    config: Sequence[str] = (),
    overrides: dict[str, Any] | None = None,
    verbose: bool = False,
    **reading: Names,
) -> "Run":
    """Train and backtest a forecaster, as `lstmlab forecast` does, and return it as `lstmlab.load` would.

    Args:
        source: A DataFrame or a file. A frame's columns in use are saved in the run, so that its config reruns it.
        config, overrides: As `--config`, and any setting: `{"trainer.max_epochs": 20}`.
        reading: `inputs`, `known`, `time`, `id` and the other arguments of `lstmlab.read_table`.
    """
    import numpy as np

    with heavy_imports():
        from lstmlab.forecasting.source import save_frame
        from lstmlab.tables import SeriesReading
        from lstmlab.training.loading import load

    seasons = None if season is None else np.atleast_1d(season).tolist()
    given = _chosen(horizon, cell, strategy, window, seasons, transform) | {"seed": seed} | (overrides or {})
    settings = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
    configs, folder = [config] if isinstance(config, str) else config, None if out is None else Path(out)
    how = SeriesReading.of(reading | {"target": target})
    if isinstance(source, str | Path):
        return load(_train(Path(source), how, settings, configs, folder, verbose), trust=True)
    check_unused(folder)
    folder = folder or new_version(Path("runs/forecast"))
    file = folder / ".table.parquet"  # hidden, since a run starts only in a folder that looks empty
    try:
        return load(_train(file, save_frame(source, how, file), settings, configs, folder, verbose), trust=True)
    finally:
        if not RunFolder(folder).config.exists():  # refused before it began
            file.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()


def _chosen(
    horizon: int,
    cell: str | None,
    strategy: str | None,
    window: int | None,
    season: list[int] | None,
    transform: str | None,
) -> Settings:
    data = {"horizon": horizon, "window": window, "season": season, "transform": transform}
    given = {"model.net.cell": cell, "model.net.strategy": strategy} | {f"data.{name}": data[name] for name in data}
    return {name: value for name, value in given.items() if value is not None}


def _train(
    file: Path, reading: "SeriesReading", chosen: Settings, configs: Sequence[str], out: Path | None, verbose: bool
) -> Path:
    """Fills in the `forecast` experiment and trains it. Mistakes in the table show before torch is imported."""
    from lstmlab.forecasting.grid import lay_out
    from lstmlab.forecasting.limits import check_size
    from lstmlab.forecasting.source import read_once
    from lstmlab.forecasting.split import check_length

    settings = compose("forecast", configs, {"data.file": str(file), "data.reading": asdict(reading)} | chosen)
    check_unused(out)
    table, horizon = read_once(file, reading), chosen["data.horizon"]
    if isinstance(horizon, int):
        check_size(table, horizon, None)
        check_length(lay_out(table, horizon), horizon)
    with heavy_imports():
        from lstmlab.training.training import train

    return train(settings, out, verbose).path
