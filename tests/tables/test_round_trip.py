"""A table written in any supported style reads back the same. Each seed draws a table and a style."""

import csv
import gzip
import io
import random

import numpy as np
import pandas as pd
import pytest

from lstmlab.tables import read_series

FREQUENCIES = ["15min", "h", "D", "B", "W-SUN", "MS", "ME", "QS"]
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%H.%M.%S"]
NUMBERS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    "${:,.2f}".format,
    "{:,.2f} €".format,
    "{:.2f}%".format,
    "{:.8e}".format,
    lambda value: f"{value:,.2f}".replace(",", "\xa0"),
    lambda value: f"{value / 1000:.5f}K",
    lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
]


def draw_table(draw):
    times = pd.date_range(
        f"{draw.randint(1975, 2005)}-03-13", periods=draw.randint(30, 60), freq=draw.choice(FREQUENCIES)
    )
    rows = [
        (
            time,
            shop,
            round(draw.uniform(-500, 9000), 2) if draw.random() > 0.1 else np.nan,
            draw.choice(["sun", "a, b"]),
        )
        for shop in ["east", "west"][: draw.randint(1, 2)]
        for time in times
    ]
    return pd.DataFrame(rows, columns=["Date", "Shop", "Sales", "Weather"])


def as_cells(table, draw, decimal):
    number, blank = draw.choice(NUMBERS), draw.choice(["", "NA", "null", "None", "#N/A", "-"])
    marks = str.maketrans(".,", ",." if decimal == "," else ".,")
    day, clock = draw.choice(DAYS), draw.choice(CLOCKS)
    if table.Date.dt.normalize().equals(table.Date):
        times = {"Date": draw.choice([day, day, "%Y%m%d"])}
    else:
        parts = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"}
        times = draw.choice([{"Date": f"{day} {clock}"}, {"Date": day, "Time": clock}, parts])
    columns = {name: table.Date.dt.strftime(form) for name, form in times.items()}
    columns["Sales"] = [blank if np.isnan(value) else number(value).translate(marks) for value in table.Sales]
    columns |= {"Shop": table.Shop, "Weather": table.Weather}
    names = draw.sample(list(columns), len(columns))
    rows = [list(row) for row in zip(*(columns[name] for name in names), strict=True)]
    rows += draw.choice([[], rows[3:5]])
    rows = draw.choice([rows, rows[::-1], draw.sample(rows, len(rows))])
    rows.insert(7, draw.choice([[], [""] * len(names)]))
    header = [draw.choice([str, str.upper, " {} ".format])(name) for name in names]
    titles = draw.choice([[], [["Sales report"], []], [["Source:", "tills"], ["Rows:", "60"], []]])
    return [*titles, header, *rows, *draw.choice([[], [[], ["Figures are provisional"]]])]


def as_bytes(cells, draw, decimal):
    text = io.StringIO()
    style = {"lineterminator": draw.choice(["\n", "\r\n"]), "quoting": draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])}
    padding = draw.choice([[], [], ["", ""]])
    csv.writer(text, delimiter=draw.choice(";\t" if decimal == "," else ",,;\t|"), **style).writerows(
        row + padding for row in cells
    )
    data = text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(data) if draw.random() < 0.2 else data


@pytest.mark.parametrize("seed", range(100))
def test_any_style_reads_back_the_same(seed, tmp_path):
    draw = random.Random(seed)
    table, decimal, path = draw_table(draw), draw.choice(".,"), tmp_path / "table"
    if seed % 25 == 0:
        table.to_parquet(path)
    elif seed % 25 == 1:
        table.to_excel(path := path.with_suffix(".xlsx"), startrow=2, startcol=1, index=False)
    else:
        path.write_bytes(as_bytes(as_cells(table, draw, decimal), draw, decimal))

    read = read_series(path, "Sales", inputs="Weather", id="Shop")

    assert read.frame.index.tolist() == table.Date.tolist()
    np.testing.assert_array_equal(read.frame[read.targets[0]], table.Sales)
    assert read.frame[read.id].tolist() == table.Shop.tolist()
    assert read.frame[read.inputs[0]].tolist() == table.Weather.tolist()
    pd.testing.assert_frame_equal(read_series(read.frame, **read.options).frame, read.frame)
