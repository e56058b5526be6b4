"""The options that a format 1 forecast stored read a table as they did then."""

import pandas as pd

from lstmlab.migrations.forecasting import Table
from lstmlab.tables.calendar import DAY


def read(frame, **calendar):
    stored = {"target": ["y"], "inputs": [], "known": ["promo"], "time": [], "id": [], "calendar": calendar}
    return Table.read(frame, {"reading": stored}).frame


def test_repeats_absent_rows_and_blank_flags_mean_what_they_did():
    days = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-09"])
    frame = read(pd.DataFrame({"y": 1, "order": range(4), "promo": [1, 1, None, 1]}, days), kind="clock", step=DAY)
    assert frame.y.tolist() == [1, 1, 1] and frame.promo.isna().tolist() == [False, True, False]


def test_times_that_it_did_not_understand_are_still_numbered():
    frame = read(pd.DataFrame({"Jahr": 2024, "Monat": [1, 2, 3], "y": [4, 5, 6], "promo": 0}), kind="numbers", step=1)
    assert frame.y.to_dict() == {0: 4, 1: 5, 2: 6}
