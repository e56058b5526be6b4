"""`lstmlab.forecast`: fills in the `forecast` experiment, and finds mistakes in the table before torch is imported."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.forecasting.panel import check_size
from lstmlab.forecasting.source import read_once, save_frame
from lstmlab.tables import SeriesReading
from lstmlab.training.folder import RunFolder, check_unused, new_version
from lstmlab.training.loading import Configs, Run, train
from lstmlab.training.settings import Settings, compose, listed


def forecast(
    source: pd.DataFrame | str | Path,
    target: str | Sequence[str] | None,
    horizon: int,
    *,
    quantiles: float | Sequence[float] | None = None,
    level: float | None = None,
    floor: float | None = None,
    cap: float | None = None,
    holidays: str | None = None,
    tune: str | None = None,
    cell: str | None = None,
    window: int | None = None,
    season: int | Sequence[int] | None = None,
    transform: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    config: Configs = (),
    overrides: Settings | None = None,
    verbose: bool = False,
    **reading: Any,
) -> Run:
    """Forecast and backtest columns of a table, as `lstmlab forecast` does. Each of its flags is a keyword here.

    Args:
        source: A DataFrame or a file. A frame's columns in use are saved in the run, so that its config reruns it.
        config, overrides: As `--config`, and any setting: `{"trainer.max_epochs": 20}`.
        reading: `inputs`, `known`, `future`, `time`, `id`, `every` and the other arguments of `lstmlab.read_table`.
    """
    lists = {"model.quantiles": quantiles, "data.season": season}
    given = {name: np.atleast_1d(values).tolist() for name, values in lists.items() if values is not None}
    given |= {"model.level": level, "model.tune": tune, "model.net.cell": cell, "seed": seed}
    data = {
        "horizon": horizon,
        "holidays": holidays,
        "floor": floor,
        "cap": cap,
        "window": window,
        "transform": transform,
    }
    given |= {f"data.{name}": value for name, value in data.items()}
    chosen = {name: value for name, value in given.items() if value is not None} | (overrides or {})
    chosen = {name: value.item() if isinstance(value, np.generic) else value for name, value in chosen.items()}
    how, folder = SeriesReading.of(reading | {"target": target}), None if out is None else Path(out)
    compose("forecast", listed(config), chosen)
    check_unused(folder)

    def run(file: Path, how: SeriesReading) -> Run:
        if isinstance(chosen.get("data.horizon"), int):
            check_size(read_once(file, how), chosen["data.horizon"])
        settings = {"data.file": str(file), "data.reading": asdict(how)} | chosen
        return train("forecast", settings, config=config, out=folder, verbose=verbose)

    if isinstance(source, str | Path) and not isinstance(how.future, pd.DataFrame):
        return run(Path(source), replace(how, future=how.future and str(Path(how.future).absolute())))
    folder = folder or new_version(Path("runs/forecast"))
    file = folder / ".table.parquet"  # hidden, since a run starts only in a folder that looks empty
    try:
        return run(file, save_frame(source, how, file))
    finally:
        if not RunFolder(folder).config.exists():  # refused before it began
            file.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()
