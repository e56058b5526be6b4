"""The largest forecasts that are made. They bound the size of the linear path's weights."""

from lstmlab.errors import UserError
from lstmlab.tables import SeriesTable

MAX_HORIZON = 1000
MAX_WINDOW = 3000
MAX_SEASON = 1500
MAX_TARGETS = 32
MAX_COLUMNS = 64
MAX_OUTPUTS = 5000  # horizon times targets
MAX_ROWS = 10_000_000  # with the horizon's rows after every series


def check_size(table: SeriesTable, horizon: int, window: int | None) -> None:
    if not 1 <= horizon <= MAX_HORIZON:
        fix = " To look further, use coarser rows." if horizon > MAX_HORIZON else ""
        raise UserError(f"--horizon takes 1 to {MAX_HORIZON} rows, not {horizon}.{fix}")
    if window is not None and not 2 <= window <= MAX_WINDOW:
        raise UserError(f"--window takes 2 to {MAX_WINDOW} rows, not {window}.")
    if not table.targets:
        raise UserError(f"Name the column to forecast with --target: {', '.join(map(str, table.frame.columns[:30]))}.")
    targets, series = len(table.targets), table.frame[table.id].nunique() if table.id else 1
    limits = [
        (targets, MAX_TARGETS, "targets", "Stack similar series in one column and pass --id."),
        (targets + len(table.inputs + table.known), MAX_COLUMNS, "columns in use", "Pass fewer."),
        (targets * horizon, MAX_OUTPUTS, "values (horizon times targets)", "Forecast fewer targets at a time."),
        (len(table.frame) + series * horizon, MAX_ROWS, "rows, past and future", "Keep the newest rows."),
    ]
    for count, limit, what, fix in limits:
        if count > limit:
            raise UserError(f"This forecast has {count:,} {what}; the limit is {limit:,}. {fix}")
