"""The largest tables that are read. Each limit is checked before the work that it bounds."""

from lstmlab.errors import UserError

MAX_BYTES = 1_000_000_000  # of a file, after unpacking
MAX_WORKBOOK_BYTES = 200_000_000  # unpacked; a workbook is read a cell at a time
MAX_ROWS = 20_000_000
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000


def check_bytes(size: int, limit: int, what: object) -> None:
    if size > limit:
        raise UserError(
            f"{what} holds more than the limit of {limit / 1e6:,.0f} MB. Save only the rows and columns that you need, "
            "as CSV or Parquet."
        )


def check_shape(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UserError(
            f"The table has {rows:,} rows by {columns:,} columns; the limits are {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Keep only the rows and columns that you need."
        )
