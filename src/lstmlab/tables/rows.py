"""Tables whose rows stay in order and need no time: features with a label."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from lstmlab.tables.columns import Column, label_column, typed_column, word_column
from lstmlab.tables.names import Names, as_list, find_columns
from lstmlab.tables.reading import Reading, train_flag
from lstmlab.tables.source import Origin, open_source
from lstmlab.tables.stand_ins import StandIns
from lstmlab.tables.times import time_column


def read_rows(
    source: Origin,
    columns: Names = None,
    *,
    labels: Names = (),
    words: Names = (),
    time: str | None = None,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Every column, typed, indexed by line in the file. `labels` are categories with no blanks.

    `words` are categories even where they look like numbers, and `time` becomes dates or numbers. Bad cells are an
    error in `columns`, which is all of them if None. `attrs["reading"]` reads newer rows the same way.
    """
    reading = reading or Reading()
    opened = open_source(source, as_list(columns) + as_list(labels), reading, train_flag)
    names = list(opened.cells)
    asked, labels = set(names if columns is None else find_columns(columns, names)), find_columns(labels, names)
    words, times = find_columns(words, names), find_columns(time, names)
    stand_ins = StandIns(as_list(reading.missing), as_list(reading.real), train_flag, ordered=False)
    typed: dict[str, Column] = {}
    dates = reading.dates
    for name in names:
        if name in labels:
            typed[name] = label_column(opened, name)
        elif name in words:
            typed[name] = word_column(opened, name, stand_ins.missing_in(name))
        elif name in times:
            found = time_column(opened, name)
            typed[name], dates = found.values.array, found.order or dates
        elif columns is not None or name not in opened.index:  # an index is no feature unless it is named
            values = typed_column(opened, name, stand_ins.missing_in(name), asked=name in asked)
            typed[name] = (
                stand_ins.clear(name, values, asked=name in asked) if isinstance(values, np.ndarray) else values
            )
    frame = pd.DataFrame(typed, index=opened.lines.rename(opened.unit))
    frame.attrs["account"] = "\n".join([*opened.notes, *stand_ins.found.values()])
    frame.attrs["reading"] = asdict(reading) | stand_ins.options(names) | {"dates": dates}
    return frame
