"""The task and the data of a forecast run stored in format 1: from a table to the forecast that follows it."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.data.base import DataModule
from lstmlab.errors import UserError
from lstmlab.migrations.forecaster import Forecaster
from lstmlab.tables import SeriesReading, SeriesTable, read_series
from lstmlab.tasks.base import ExportSpec, Task

_REFIT = "`lstmlab train RUN/config.yaml` refits it with the new model."
_CYCLE_SECONDS = {"day": 86_400, "week": 7 * 86_400, "year": 365.25 * 86_400}
_BATCH = 256


class Forecasting(Task):
    """Predicts with a stored network. Every argument but `net` is a fact from the checkpoint."""

    net: Forecaster
    finished: Tensor

    def __init__(
        self, net: Forecaster, encoding: dict[str, Any], reading: dict[str, Any], ids: list[str], least_rows: int
    ) -> None:
        super().__init__(net)
        self.encoding, self.reading, self.ids, self.least_rows = encoding, reading, ids, least_rows
        monthly = reading["calendar"]["kind"] == "month" and len(reading["calendar"]["slots"]) == 1
        self.time_unit = "months" if monthly else "seconds"
        self.register_buffer("finished", torch.tensor(False))

    def predict(self, table: SeriesTable) -> pd.DataFrame:
        """The horizon after each series' last target, with its 90% interval."""
        ids, times, inputs = self._windows(table)
        batches = zip(*(tensor.split(_BATCH) for tensor in inputs), strict=True)
        forecast, lower, upper = torch.cat([self.net(*batch) for batch in batches]).permute(1, 0, 3, 2).flatten(1)
        series, target, step = np.indices((len(ids), len(table.targets), self.net.horizon)).reshape(3, -1)
        columns = {"id": ids[series]} if table.id else {}
        columns |= {"time": times[series * self.net.horizon + step], "target": np.array(table.targets)[target]}
        return pd.DataFrame(columns | {"forecast": forecast.numpy(), "lower": lower.numpy(), "upper": upper.numpy()})

    def export_spec(self, facts: dict[str, Any], read_data: Callable[[], Any]) -> ExportSpec:
        """The file takes those of `past`, `known`, `time` and `series` that the model uses."""
        self._require_finished()
        net, reading, scaling, rows = self.net, self.reading, self.net.scaling, self.net.window + self.net.horizon
        scaled = 0.1 * torch.randn(2, net.window, net.sizes["targets"] + net.sizes["inputs"])
        examples = {
            "past": scaling.decode(scaled, scaling.centre[:1], scaling.scale[:1], scaled),
            "known": scaling.known_centre + scaling.known_scale * torch.randn(2, rows, net.sizes["known"]),
            "time": torch.randint(2**30, (2, rows)),
            "series": torch.zeros(2, dtype=torch.long),
        }
        used = {"past": True, "known": net.sizes["known"], "time": net.sizes["waves"], "series": reading["id"]}
        inputs = {name: example for name, example in examples.items() if used[name]}

        def forward(*tensors: Tensor) -> tuple[Tensor, ...]:
            given, zeros = dict(zip(inputs, tensors, strict=True)), tensors[0].new_zeros(tensors[0].shape[0], rows)
            known, first = given.get("known", zeros[..., None][..., :0]), zeros[:, 0].long()
            calendar = self._fourier_terms(given.get("time", zeros))
            return net(given["past"], known, calendar, given.get("series", first), first + net.window).unbind(1)

        def spelled_out(names: list[str]) -> list[str]:
            labels = {name: [f"{name}={v}" for v in values] for name, values in self.encoding["categories"].items()}
            return [column for name in names for column in labels.get(name, [name])]

        metadata = {
            "targets": reading["target"],
            "columns": spelled_out(reading["target"] + reading["inputs"]),
            "known": spelled_out(reading["known"]),
            "time_unit": self.time_unit,
            "series": self.ids if reading["id"] else [],
        }
        return ExportSpec(net, inputs, ["forecast", "lower", "upper"], metadata, forward=forward)

    def test_step(self, batch: SeriesTable, batch_idx: int) -> None:
        """Shows `inspect` the newest windows."""
        self.predict(batch)

    def on_test_epoch_end(self) -> None:
        """There is nothing to score."""

    def _require_finished(self) -> None:
        if not self.finished:
            raise UserError(f"An earlier lstmlab began this run and did not finish it. {_REFIT}")

    def _windows(self, table: SeriesTable) -> tuple[np.ndarray, pd.Index, list[Tensor]]:
        """The series' names, the times to be forecast for each in turn, and the network's arguments."""
        self._require_finished()
        window, horizon = self.net.window, self.net.horizon
        frame = self._mask_outlying_inputs(table.calendar.regular(table.frame, table.id), table)
        names = frame[table.id].astype(str).to_numpy() if table.id else np.full(len(frame), "")
        has_target = frame[table.targets].notna().any(axis=1).to_numpy()
        spans = pd.Series(np.flatnonzero(has_target)).groupby(names[has_target], sort=False).agg(["first", "last"])
        ids, first, last = spans.index.to_numpy(str), spans["first"].to_numpy(), spans["last"].to_numpy()
        age = np.minimum(last + 1 - first, window)
        if age.min() < self.least_rows:
            subject = f"series {str(ids[age.argmin()])!r}" if table.id else "the series"
            raise UserError(
                f"The model needs the last {self.least_rows} rows, but {subject} has {age.min()}. "
                "Give it the older rows as well as the new ones."
            )

        # A series that is younger than the window is continued backwards by its first season.
        place, season = age[:, None] + np.arange(-window, 0), max(self.net.seasons, default=1)
        place = np.where(place < 0, place % np.where(age >= season, season, 1)[:, None], place)
        before, after = place + (last + 1 - age)[:, None], last[:, None] + 1 + np.arange(horizon)
        rows = np.hstack([before, after.clip(max=len(frame) - 1)])
        for name in table.known:
            given = frame[name].notna().to_numpy()[rows] & (names[rows] == ids[:, None])
            if after.max() >= len(frame) or not given[:, window:].all():
                raise UserError(
                    f"{name!r} is to be known ahead. After each series' last target, add {horizon} future rows with "
                    f"{name!r} filled in and the target left empty."
                )
        future = frame.index[after.ravel()] if table.known else table.calendar.after(frame.index[last], horizon)

        stretch = np.searchsorted(first, np.arange(len(frame)), side="right")  # a blank takes no value from before it
        filled = frame[table.targets + table.inputs + table.known].groupby(stretch).ffill()
        past, known = self._numbers(filled, table.targets + table.inputs), self._numbers(filled, table.known)
        time = np.hstack([self._time(frame.index)[before], self._time(future).reshape(-1, horizon)])
        series = pd.Index(self.ids).get_indexer(ids)
        calendar = self._fourier_terms(torch.from_numpy(time))
        return ids, future, [torch.as_tensor(part) for part in (past[before], known[rows], calendar, series, age)]

    def _mask_outlying_inputs(self, frame: pd.DataFrame, table: SeriesTable) -> pd.DataFrame:
        """Blanks the first of an input's values beyond its limits. A known one stands if a target moved with it."""
        limits, frame = self.encoding.get("limits", {}), frame.copy()
        for name in table.inputs + table.known:
            if name in limits and frame[name].dtype != "category":
                values = frame[name].reset_index(drop=True)
                plausible = values.dropna().between(*limits[name])
                outlier = (plausible.shift(fill_value=False) & ~plausible).reindex(values.index, fill_value=False)
                for target in table.targets if name in table.known else []:
                    outlier &= frame[target].diff().between(*limits[target]).to_numpy()
                frame[name] = values.mask(outlier).to_numpy()
        return frame

    def _numbers(self, frame: pd.DataFrame, names: list[str]) -> np.ndarray:
        """[rows, columns], with a column of 0 and 1 for each value of a text column."""
        columns = [np.zeros((len(frame), 0))]
        for name in names:
            is_text = frame[name].dtype == "category"
            if name in self.encoding["categories"]:  # newer rows may hold only the labels that look like numbers
                labels = frame[name].map(str if is_text else "{:.15g}".format, na_action="ignore")
                columns += [(labels == label).to_numpy() for label in self.encoding["categories"][name]]
            elif is_text:
                raise UserError(f"Column {name!r} held numbers when the model was trained, but here it holds text.")
            else:
                columns.append(frame[name].to_numpy(float))
        return np.column_stack(columns)

    def _time(self, times: pd.Index) -> np.ndarray:
        """Local time since 1970, in `time_unit`."""
        if not self.encoding["harmonics"]:
            return np.zeros(len(times))
        local = times.tz_localize(None).to_numpy()
        if self.time_unit == "months":
            return local.astype("M8[M]").astype(float)
        return local.astype("M8[us]").astype("int64") / 1e6

    def _fourier_terms(self, time: Tensor) -> Tensor:
        terms = [time.new_zeros(*time.shape, 0).float()]
        for cycle, count in self.encoding["harmonics"].items():
            length = 12 if self.time_unit == "months" else _CYCLE_SECONDS[cycle]
            turns = time[..., None].double() / torch.tensor([length], dtype=torch.float64)
            angles = (turns - turns.floor()).float() * (2 * math.pi * torch.arange(1, count + 1))
            terms += [angles.sin(), angles.cos()]
        return torch.cat(terms, -1)


def _read(source: Any, options: dict[str, Any]) -> SeriesTable:
    """As format 1 read it: it knew no transactions, and numbered the rows where it did not understand their times."""
    try:
        return read_series(source, transactions=False, **options)
    except UserError:
        if options["time"] or options.get("calendar", {}).get("kind") != "numbers":
            raise
        return _read(source, options | {"time": "none"})


class Table(DataModule):
    """The table that the run was trained on. It is the one batch of the test split."""

    def __init__(self, file: Path | None = None, reading: SeriesReading | None = None) -> None:
        super().__init__()
        self.file, self.reading = file, reading or SeriesReading()

    def setup(self, stage: str) -> None:
        if self.file is None:
            raise UserError(f"An earlier lstmlab trained this run on a generated table. {_REFIT}")

    def test_dataloader(self) -> Any:
        assert self.file
        return iter([_read(self.file, asdict(self.reading) | {"absent": "missing"})])

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> SeriesTable:
        return _read(source, facts["reading"])


class RetiredTable(Table):
    """The same table in the run's config.yaml, from which `resume` and `test` start. It refuses them."""

    def setup(self, stage: str) -> None:
        raise UserError(
            f"This run holds an earlier lstmlab's forecaster, which predicts but neither trains nor tests. {_REFIT}"
        )
