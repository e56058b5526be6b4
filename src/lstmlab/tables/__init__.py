"""Tables as people save them: files to cells (`grid`), cells to a table (`layout`), text to values
(`numbers`, `dates`), and values to series on a calendar (`series`). Imports neither torch nor Lightning."""

from lstmlab.tables.calendar import Calendar
from lstmlab.tables.names import find_columns
from lstmlab.tables.reading import Reading, SeriesReading
from lstmlab.tables.rows import read_rows
from lstmlab.tables.series import SeriesTable, read_series, read_table
from lstmlab.tables.text import read_text
from lstmlab.tables.writing import write_csv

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
