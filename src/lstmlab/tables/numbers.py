"""Numbers as people write them: 1,234.5  1.234,5  $12  (3.50)  4.9%  101.4K."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.tables.cells import TEXT, Cells, cast, filled, from_bytes, to_bytes
from lstmlab.tables.shapes import Shapes

MISSING_WORDS = {
    *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "none", "nil", "missing", r"\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
    *("-", "--", "---", "–", "—", "?", ".", "..", "..."),
}
SCALES = {"k": 3, "K": 3, "M": 6, "B": 9, "bn": 9, "万": 4, "亿": 8}  # powers of ten
MEASURES = "°[CF]?|℃|[kMG]Wh?|kg|km|cm|mm|hPa|ppm|pcs|units"
SPACES = " \xa0\u2000-\u200a\u202f\u205f\u3000"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CURRENCIES = "$¢-¥֏؋৳฿៛₠-⃀﷼＄￠￡￥￦"
_UNIT = rf"(?:[A-Z]{{0,2}}[{_CURRENCIES}]|USD|EUR|GBP|CNY|RMB|JPY|CHF|INR|CAD|AUD|kr\.?|zł|元|%|％|{MEASURES})"
_GROUP = f"{SPACES}'’"
NUMBER = re.compile(
    rf"'?(?P<before>(?:[-+−–({SPACES}]|{_UNIT})*+)(?P<digits>\d(?:[\d.,{_GROUP}]*[\d.])?|[.,]\d+)"
    rf"(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?[{SPACES}]?(?P<scale>{'|'.join(SCALES)})?"
    rf"(?P<after>(?:[-){SPACES}]|{_UNIT})*+)",
    re.ASCII,
)
_DIGITS = {  # by decimal mark; groups of two are Indian
    ".": re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:,\d\d)*(?:[,{_GROUP}]\d{{3}})+)(?:\.\d*)?"),
    ",": re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[.{_GROUP}]\d{{3}})+)(?:,\d*)?"),
}
_COMMA_TO_POINT = bytes.maketrans(b",.", b"._")


def plain_numbers(cells: Cells, decimal: str = ".") -> np.ndarray | None:
    """Floats, if the column holds only blanks and numbers as programs write them; otherwise None."""
    if decimal == ",":
        pieces = (to_bytes(chunk) for chunk in cells.chunks if len(chunk))
        cells = pa.chunked_array([from_bytes(data.tobytes().translate(_COMMA_TO_POINT), at) for data, at in pieces])
    present = filled(cells)
    return cast(cells if present.all() else pc.if_else(present, cells, None), "float64")


def parse_numbers(cells: Cells, decimal: str) -> np.ndarray:
    """Floats, with NaN for every cell that is not a number. A percentage keeps its size: 4.9% is 4.9."""
    if (numbers := plain_numbers(cells, decimal)) is not None:
        return numbers
    shapes = Shapes(cells)
    if any(shape != shape.translate(_FULL_WIDTH) for shape in shapes.distinct):
        shapes = Shapes(pa.chunked_array([[cell.translate(_FULL_WIDTH) for cell in cells.to_pylist()]], TEXT))
    signs, powers, grouping = _meanings(shapes.counts, decimal)
    signs, powers = signs[shapes.codes], powers[shapes.codes]
    digits, exponents = shapes.extract(NUMBER, "digits", "exponent")
    digits = pc.if_else(np.isnan(signs), None, digits)
    for mark in grouping:
        digits = pc.replace_substring(digits, mark, "")
    digits = pc.replace_substring(digits, ",", ".") if decimal == "," else digits
    powers += np.nan_to_num(np.asarray(plain_numbers(exponents))).astype(int)
    if powers.any():  # scaling in the text, unlike multiplying, gives exactly the float nearest to 101.41K
        digits = pc.binary_join_element_wise(digits, pa.array(powers).cast(TEXT), pa.scalar("e", TEXT))
    return signs * digits.cast(pa.float64()).to_numpy()


def _meanings(shapes: Counter[str], decimal: str) -> tuple[np.ndarray, np.ndarray, set[str]]:
    """Each shape's sign (NaN if it is no number) and power of ten, and the marks that stand between thousands."""
    signs, powers = np.full(len(shapes), np.nan), np.zeros(len(shapes), int)
    grouping: set[str] = set()
    units: dict[int, str] = {}
    unit_counts: Counter[str] = Counter()
    for at, (shape, count) in enumerate(shapes.items()):
        if (match := NUMBER.fullmatch(shape)) and _DIGITS[decimal].fullmatch(match["digits"]):
            marks = match["before"] + match["after"]
            signs[at], powers[at] = -1 if re.search(r"[-−–]|\(.*\)", marks) else 1, SCALES.get(match["scale"], 0)
            grouping |= set(match["digits"]) - {"0", "1", decimal}
            if unit := re.sub(f"[-+−–(){SPACES}]", "", marks):
                units[at] = unit
                unit_counts[unit] += count
    if unit_counts["%"] < np.dot(list(shapes.values()), ~np.isnan(signs)) / 2:
        del unit_counts["%"]  # among bare numbers, 4.9% may be 4.9 or 0.049
    usual = max(unit_counts, key=unit_counts.__getitem__, default=None)  # kWh among MWh is not the same number
    signs[[at for at, unit in units.items() if unit != usual]] = np.nan
    return signs, powers, grouping


def decimal_votes(shapes: Counter[str]) -> tuple[int, int]:
    """How many more cells need a decimal point than a decimal comma, and how many differ by which it is."""
    votes = ambiguous = 0
    for shape, count in shapes.items():
        if ("." in shape or "," in shape) and (match := NUMBER.fullmatch(shape)):
            point, comma = (bool(_DIGITS[mark].fullmatch(match["digits"])) for mark in ".,")
            votes += count * (point - comma)
            ambiguous += count * (point and comma and not {".", ","}.isdisjoint(match["digits"]))
    return votes, ambiguous
