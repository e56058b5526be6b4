"""Layouts, encodings, limits and the messages for files that cannot be read."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lstmlab.errors import UserError
from lstmlab.tables import files, read_rows, read_series, read_table, read_text, write_csv

ROWS = "2024-01-01,1.5\n2024-01-02,2.5\n2024-01-03,3.5\n"


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "Price,y\nTicker,ACME\nDate,\n" + ROWS,
        "Report\n\ndate,y\n" + ROWS + "Total,7.5\n\nSource: the tills\n",
        "latitude,longitude,height\n52.5,13.4,38\n\ndate,y\n" + ROWS,
        "# made today\n# by, a, program\ndate,y\n" + ROWS,
        "date,y\n,(kg)\n" + ROWS,
        ",y\n" + ROWS,
        "date,y\n,-\n" + ROWS,
        "# date y\n" + ROWS.replace(",", " "),
        "date,y\n2024-01-01,1.5\ndate,y\n2024-01-02,2.5\n2024-01-03,3.5",
        "sep=;\ndate;y\n" + ROWS.replace(",", ";").replace(".", ","),
        "date    y\n" + ROWS.replace(",", "   "),
        "date,y\n" + ROWS.replace("\n", ",\r"),
        'date, "y"\n2024-01-01, "1.5"\n2024-01-02, "2.5"\n2024-01-03, "3.5"\n',
    ],
)
def test_the_table_is_found(text, named, save):
    frame = read_table(save(text), "y" if named else None)
    assert frame.y.tolist() == [1.5, 2.5, 3.5]
    assert frame.index.tolist() == pd.date_range("2024-01-01", periods=3).tolist()


def test_without_a_header_no_row_is_lost(save):
    assert read_table(save(ROWS), "column2").column2.tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("text", ["y\n1.5\n\n2.5\n3.5\n", "y\n1,5\n\n2,5\n3,5\n"])
def test_a_blank_line_in_a_lone_column_is_a_missing_value(text, save):
    np.testing.assert_array_equal(read_table(save(text), "y").y, [1.5, np.nan, 2.5, 3.5])


def test_repeated_names_take_the_second_header_row(save):
    frame = read_table(save("Price,Close,Close\nTicker,A,B\nDate,,\n2024-01-01,1,2\n2024-01-02,3,4\n"), "Close B")
    assert frame["Close B"].tolist() == [2, 4]


def test_chinese_in_gbk(save):
    frame = read_table(save(("日期,名称,收盘价\n" + ROWS.replace(",", ",贵州茅台,")).encode("gbk")), "收盘价")
    assert frame["名称"].tolist() == ["贵州茅台"] * 3
    assert read_text(save("Привет".encode("koi8-r")), "koi8-r") == "Привет"


def test_utf8_with_many_accents_is_not_read_as_chinese(save):
    text = "id,label,when,level\n" + "s1,Noë Gülô-Façîvô,2024-01-11 08:00,699.65\n" * 20 + "s2,up,2024-01-11,1.5\n" * 90
    assert read_text(save(text)) == text


def test_a_workbooks_numbers_keep_their_points_beside_text_with_commas(tmp_path):
    pd.DataFrame({"y": [1.234, 2.345], "x": ["1,5", "2,5"]}).to_excel(tmp_path / "book.xlsx", index=False)
    assert read_table(tmp_path / "book.xlsx").to_dict("list") == {"y": [1.234, 2.345], "x": [1.5, 2.5]}


def test_odd_columns_beside_the_target_do_no_harm(save):
    assert list(read_table(save("a,a,a (2),y\n1,2,3,4\n"), "y")) == ["a", "a (2)", "a (2) (2)", "y"]
    assert read_table(pd.DataFrame({"shape": [b"\xff"], "y": [4]}), "y").y.tolist() == [4]
    assert read_rows(save("x,y,label\n-,-,\n1,2,a\n"), labels="label").y.tolist() == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "x"}, "Did you mean 'inputs'"),
        ({"missing": "dates=0"}, "Did you mean 'date'"),
        ({"id": "date", "time": "date"}, "is the time"),
    ],
)
def test_a_mistaken_option_is_named(options, message, save):
    with pytest.raises(UserError, match=message):
        read_table(save("date,y\n" + ROWS), "y", **options)


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)
    return data.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, lambda data: zipped(about="a,b\n" * 99, data=data)]
)
def test_a_packed_file_reads_as_its_content(pack, save):
    assert read_table(save(pack(b"date,y\n" + ROWS.encode())), "y").y.tolist() == [1.5, 2.5, 3.5]


def test_no_part_of_an_archived_table_is_passed_over(save):
    with pytest.raises(UserError, match="several tables"):
        read_table(save(zipped(first="date,y\n" + ROWS, second="date,y\n2025-01-01,4\n")), "y")


def test_an_old_workbook_is_read():
    frame = read_table(Path(__file__).with_name("sales.xls.gz"), "y")
    assert frame.y.to_dict() == dict(zip(pd.date_range("2024-01-01", periods=3), [1.5, 2.5, 3.5], strict=True))


def test_the_sheet_with_the_target_is_read(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"notes": range(20)}).to_excel(book, sheet_name="About")
        pd.DataFrame({"y": [4, 5]}).to_excel(book, sheet_name="Data", index=False)
    assert read_table(tmp_path / "book.xlsx", "y").y.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "every cell is empty"),
        ("date,y\n", "no rows"),
        (bytes(range(256)) * 9, "--encoding"),
        (gzip.compress(b"date,y\n" * 99, mtime=0)[:-9], "Cannot read"),
        (b"PK\x03\x04 cut short", "not a zip file"),
        (b"PAR1 cut short", "Parquet"),
        ('[{"y": 1}]', "JSON"),
        ("date,yy\n" + ROWS, "Did you mean 'yy'"),
        ("date,y,y\n" + ROWS.replace("\n", ",1\n"), "Several columns"),
        ("date,y\n" + ROWS + "2024-01-04,1,234.5\n", "Line 5 has more cells"),
        ("Title\n\ndate,y\n2023-12-31,oops\n" + ROWS, "line 4, column 'y': 'oops'.*--missing"),
        ('date,y,note\n2023-12-30,1,"a\nb"\n2023-12-31,x,c\n' + ROWS, "line 4, column 'y'"),
        ('date,y,note\n2023-12-31,1,"a\n' + ROWS.replace("\n", ",b\n"), "quote opens on line 2"),
        ("date,y\n" + ROWS + "2024-01-04,inf\n", "line 5.*not finite"),
        ("date,y\n" + ROWS + "2024-02-30,1\n", "line 5, column 'date'.*--time"),
        ("y\n1 kWh\n2 kWh\n3 MWh\n", "line 4, column 'y'"),
        ("y\n1\n2\n3\nabout 4\n", "line 5, column 'y'"),
        ("date,y\n" + ROWS + "soon,1\n", "line 5, column 'date'"),
        ("date,y\n" + ROWS + "2024-01-02,9\n", "line 3 and line 5"),
        ("date,y\n2024-01-01,\n2024-01-02,NA\n", "holds no values"),
        ("y\n0.05\n4.9%\n0.07\n", "line 3, column 'y'"),
        ("y\n1\n2\0\n", "NUL character on line 3"),
        ("Date,y\n,1\n,2\n", "line 2, column 'Date'"),
        ("Tag,y\n3. Xyz 2024,1\n2. Xyz 2024,2\n", "line 2, column 'Tag'"),
        ("at,y\n2024-01-01 00:00+99:00,1\n", "line 2, column 'at'"),
        ("Date,y\n" + "".join(f"202401{day},1\n" for day in (*range(10, 22), 222)), "line 14, column 'Date'"),
        ("Date,y\n20240101,1\n20240102,1\nsoon,1\n", "line 4, column 'Date'"),
        ("date;y\n2024-01-01;1,234\n2024-01-02;2,345\n", "line 2.*--decimal"),
    ],
)
def test_messages_name_the_cause(content, message, save):
    with pytest.raises(UserError, match=message):
        read_table(save(content), "y")


def test_limits_hold_for_what_a_file_unpacks_to(save, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 5000)
    monkeypatch.setattr(files, "MAX_CELLS", 100)
    with pytest.raises(UserError, match="limit of"):
        read_table(save(gzip.compress(b"1\n" * 5000)))
    with pytest.raises(UserError, match="100 cells"):
        read_table(save("1,2\n" * 51))


def test_the_frame_may_be_edited_and_leaves_its_source_alone(save):
    first = read_table(save("date,y\n" + ROWS))
    first.iloc[0, 0] = 7
    second = read_table(first)
    second.iloc[0, 0] = 8
    assert first.y.tolist() == [7, 2.5, 3.5]


def test_unused_columns_never_fail_until_they_are_used(save):
    frame = read_table(save("date,y,x\n2024-01-01,1,2\n2024-01-02,2,3\n2024-01-03,3,oops\n"), "y")
    with pytest.raises(UserError, match="column 'x': 'oops'"):
        read_series(frame, "y", inputs="x")


def test_rows_keep_their_order_and_labels(save):
    frame = read_rows(save("id,label,x\n007,10,3\n7,2,1\nNA,10,1\nNA,10,1\n"), labels=["ID", "label"])
    assert frame.id.tolist() == ["007", "7", "NA", "NA"]
    assert frame.label.cat.categories.tolist() == [2, 10]
    assert frame.x.to_dict() == {2: 3, 3: 1, 4: 1, 5: 1}


def test_a_rare_spelling_of_a_label_joins_the_common_one(save):
    frame = read_rows(save("label,x\n" + "a,1\nA,1\nNorth,1\n" * 10 + "NORTH.,1\n"), labels="label")
    assert frame.label.value_counts().to_dict() == {"North": 11, "a": 10, "A": 10}
    assert "'NORTH.' is read as 'North'" in frame.attrs["account"]


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "-a", "@b", "销量"], "y": [-1.5, 2, 3, 4]})
    write_csv(frame, path := tmp_path / "out.csv")
    assert path.read_text("utf-8").splitlines() == ["\ufeff'=name,y", "'=1+1,-1.5", "'-a,2.0", "'@b,3.0", "销量,4.0"]
    assert read_rows(path).to_dict("list") == frame.to_dict("list")
    write_csv(frame, stream := io.StringIO())
    assert stream.getvalue().startswith("'=name,y")


def test_torch_is_not_imported():
    subprocess.run([sys.executable, "-c", "import sys, lstmlab.tables; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("quoted", [False, True])
def test_a_file_read_in_pieces_keeps_its_rows_and_line_numbers(quoted, save, monkeypatch):
    monkeypatch.setattr(files, "LONGEST_ROW", 100)
    lines = [f"{999 - row},{row}.5" + ",note" * (row % 3 > 0) for row in range(900)]
    lines[700] = '299,700.5,"two\nlines"' if quoted else lines[700]
    text = "Title\nt,y,note\n" + "\n".join(lines)
    assert read_table(save(text), "y").y.to_dict() == {999 - row: row + 0.5 for row in range(900)}
    with pytest.raises(UserError, match=f"line {803 + quoted}, column 'y'"):
        read_table(save(text.replace("800.5", "oops")), "y")


@pytest.mark.parametrize(("name", "encoding"), [("Temp °C", "cp1252"), ("值", "gb18030")])
def test_a_name_that_the_wrong_encoding_garbles_is_explained(save, name, encoding):
    file = save(f"date,{name}\n2020-01-01,1\n2020-01-02,2\n2020-01-03,4\n".encode(encoding))
    with pytest.raises(UserError, match=f"garbled.*Pass --encoding {encoding}"):
        read_table(file, target=name)
    assert read_table(file, target=name, encoding=encoding)[name].tolist() == [1, 2, 4]
