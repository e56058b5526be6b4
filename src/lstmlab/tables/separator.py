"""Finds the mark that parts the cells of delimited text."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from lstmlab.tables.numbers import MEASURES

SAMPLE_CHARACTERS = 1_000_000
SAMPLE_LINES = 300
_SPACED_UNIT = re.compile(rf"(?m) (?:(?<=[$€£] )\d|(?<=\d )(?:[€%]|{MEASURES})$)")
# A column of 1,5 or 1,500 under a header with no comma
_LONE_COLUMN = re.compile(r"(?=.*[^\d\s,.])[^,\n]*\n(?:[-+$€£]?[\d.,]*\n)+")


def first_lines(text: str) -> list[str]:
    """Without blank ones and comments."""
    lines = (line for line in io.StringIO(text[:SAMPLE_CHARACTERS]) if line.strip() and not line.startswith("#"))
    return [line.strip(" \n") for line in islice(lines, SAMPLE_LINES)]


def count_cells(lines: list[str], separator: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def find_separator(lines: list[str]) -> str:
    """The mark that cuts the most lines into one number of cells. Commas lose ties, since numbers hold them too."""
    sample = "\n".join([*lines, ""])
    if _LONE_COLUMN.fullmatch(sample):
        return ";"
    shares: dict[str, float] = {}
    for mark in "\t;|, ":
        if mark not in sample or (mark == " " and (shares or _SPACED_UNIT.search(sample))):
            continue
        try:
            widths = count_cells(lines, mark)
        except csv.Error:
            continue
        count = max(Counter(widths).values())
        cut = sum(other > 1 for other in widths) / len(widths)
        if cut > 0.5 and (mark != " " or count == len(widths)):
            shares[mark] = round(cut + count / len(widths), 1)
    best = max(shares, key=shares.__getitem__, default=",")
    # Titles and footers may favour the comma, but a table with tabs or semicolons in nearly every line means them.
    return next((mark for mark in "\t;" if shares.get(mark, 0) >= 1.6), best)
