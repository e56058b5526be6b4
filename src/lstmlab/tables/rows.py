"""Tables whose rows stay in order and need no time: features with a label."""

import numpy as np
import pandas as pd

from lstmlab.tables.columns import label_column, typed_column
from lstmlab.tables.names import Names, as_list, find_columns
from lstmlab.tables.source import Origin, open_source
from lstmlab.tables.stand_ins import StandIns


def read_rows(
    source: Origin,
    columns: Names = None,
    *,
    labels: Names = (),
    missing: Names = (),
    real: Names = (),
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Every column, typed, indexed by line in the file. `labels` are categories with no blanks.

    Bad cells are an error in `columns`, which is all of them if None. The other options are those of `read_series`.
    """
    opened = open_source(source, as_list(columns) + as_list(labels), decimal, encoding)
    names = list(opened.cells)
    asked, labels = set(names if columns is None else find_columns(columns, names)), find_columns(labels, names)
    stand_ins = StandIns(as_list(missing), as_list(real), ordered=False)
    typed = {}
    for name in names:
        if name in labels:
            typed[name] = label_column(opened, name)
        elif columns is not None or name not in opened.index:  # an index is no feature unless it is named
            values = typed_column(opened, name, stand_ins.missing_in(name), asked=name in asked)
            typed[name] = (
                stand_ins.clear(name, values, asked=name in asked) if isinstance(values, np.ndarray) else values
            )
    frame = pd.DataFrame(typed, index=opened.cells.index.rename(opened.unit))
    frame.attrs["account"] = "\n".join([*opened.notes, *stand_ins.found.values()])
    return frame
