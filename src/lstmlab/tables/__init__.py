"""Tables as people save them, to typed frames. Imports neither torch nor Lightning.

A file becomes a grid of text (`files`), then named columns (`layout`, `source`), then values (`columns`, `times`),
and then one row for each series and time (`periods`, `calendar`). `series` takes those steps in turn.
"""

from lstmlab.tables.calendar import Calendar
from lstmlab.tables.files import read_text, write_csv
from lstmlab.tables.reading import Reading, SeriesReading, find_columns
from lstmlab.tables.series import SeriesTable, read_rows, read_series, read_table

__all__ = [
    "Calendar",
    "Reading",
    "SeriesReading",
    "SeriesTable",
    "find_columns",
    "read_rows",
    "read_series",
    "read_table",
    "read_text",
    "write_csv",
]
