"""Tables whose rows stay in order and need no time: features with a label."""

import numpy as np
import pandas as pd

from lstmlab.tables.columns import Column, label_column, typed_column, word_column
from lstmlab.tables.dates import check_order
from lstmlab.tables.names import Names, as_list, find_columns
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
    missing: Names = (),
    real: Names = (),
    dates: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Every column, typed, indexed by line in the file. `labels` are categories with no blanks.

    `words` are categories even where they look like numbers, and `time` becomes dates or numbers. Bad cells are an
    error in `columns`, which is all of them if None. The other options are those of `read_series`, and
    `attrs["options"]` has the ones that read newer rows the same way.
    """
    check_order(dates)
    opened = open_source(source, as_list(columns) + as_list(labels), decimal, encoding)
    names = list(opened.cells)
    asked, labels = set(names if columns is None else find_columns(columns, names)), find_columns(labels, names)
    words, times = find_columns(words, names), find_columns(time, names)
    stand_ins = StandIns(as_list(missing), as_list(real), ordered=False)
    typed: dict[str, Column] = {}
    for name in names:
        if name in labels:
            typed[name] = label_column(opened, name)
        elif name in words:
            typed[name] = word_column(opened, name, stand_ins.missing_in(name))
        elif name in times:
            found = time_column(opened, name, dates)
            typed[name], dates = found.values.array, found.order
        elif columns is not None or name not in opened.index:  # an index is no feature unless it is named
            values = typed_column(opened, name, stand_ins.missing_in(name), asked=name in asked)
            typed[name] = (
                stand_ins.clear(name, values, asked=name in asked) if isinstance(values, np.ndarray) else values
            )
    frame = pd.DataFrame(typed, index=opened.lines.rename(opened.unit))
    frame.attrs["account"] = "\n".join([*opened.notes, *stand_ins.found.values()])
    frame.attrs["options"] = stand_ins.options | {"dates": dates}
    return frame
