"""Where a forecast's table comes from."""

import json
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from lstmlab.tables import SeriesReading, SeriesTable, read_series


def read_once(file: Path, reading: SeriesReading) -> SeriesTable:
    """The command reads the file before it imports torch, to report mistakes at once; training then reuses that."""
    if not file.is_file():
        return read_series(file, **asdict(reading))  # for its message
    status = file.stat()
    return _read(file.resolve(), json.dumps(asdict(reading)), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _read(file: Path, reading: str, *version: int) -> SeriesTable:
    return read_series(file, **json.loads(reading))


def save_frame(frame: pd.DataFrame, reading: SeriesReading, file: Path) -> SeriesReading:
    """Write the columns in use as Parquet, and return how to read them again."""
    table = read_series(frame, **asdict(reading))
    file.parent.mkdir(parents=True, exist_ok=True)
    table.frame[list(dict.fromkeys(table.targets + table.inputs + table.known + table.options["id"]))].to_parquet(file)
    return replace(reading, **{name: table.options[name] or None for name in ("missing", "real", "dates")})


def example_table(reading: SeriesReading | None) -> SeriesTable:
    """Three years of a made-up shop: growth, a weekly and a yearly season, and promotions that are planned ahead."""
    random, days = np.random.default_rng(0), pd.date_range("2022-01-03", periods=3 * 365 + 28, name="date")
    week = np.array([0.85, 0.8, 0.9, 1.0, 1.25, 1.5, 0.7])[days.day_of_week]
    year = 1 + 0.2 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365)
    promotion = random.random(len(days)) < 0.1
    lift = 1 + promotion * np.where(days.day_of_week >= 4, 0.8, 0.15)  # an interaction, which no linear path sees
    sales = 200 * 1.0004 ** np.arange(len(days)) * week * year * lift * random.lognormal(0, 0.04, len(days))
    sales[-28:] = np.nan
    frame = pd.DataFrame({"sales": sales.round(), "promotion": promotion.astype(float)}, index=days)
    return read_series(frame, **asdict(reading or SeriesReading(target="sales", known="promotion")))
