"""Numbers as people write them: 1,234.5  1.234,5  $12  (3.50)  4.9%  101.4K  <1."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.tables.cells import TEXT, Cells, cast, filled, shapes, translate

_STATUS = "bcdefnprsuz"  # letters that statistics offices put after a value: p for provisional, e for estimated
MISSING_WORDS = {
    *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "none", "nil", "missing", r"\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
    *("-", "--", "---", "–", "—", "?", ".", "..", "...", "…", "**", "***", "****", "*****", "[x]", "(x)", "(na)"),
    *(":", *(f": {letter}" for letter in _STATUS)),
}
SCALES = {"k": 3, "K": 3, "M": 6, "B": 9, "bn": 9, "万": 4, "亿": 8}  # powers of ten
MEASURES = "°[CF]?|℃|[kMG]Wh?|kg|km|cm|mm|hPa|ppm|pcs|units"
SPACES = " \xa0\u2000-\u200a\u202f\u205f\u3000"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CURRENCIES = "$¢-¥֏؋৳฿៛₠-⃀﷼＄￠￡￥￦"
_UNIT = rf"(?:[A-Z]{{0,2}}[{_CURRENCIES}]|USD|EUR|GBP|CNY|RMB|JPY|CHF|INR|CAD|AUD|kr\.?|zł|元|%|％|{MEASURES})"
_GROUP = f"{SPACES}'’"
NUMBER = re.compile(
    rf"'?(?P<below><)?(?P<before>(?:[-+−–({SPACES}]|{_UNIT})*+)(?P<digits>\d(?:[\d.,{_GROUP}]*[\d.])?|[.,]\d+)"
    rf"(?:[eE][-+]?\d{{1,3}}|[{SPACES}]?(?P<scale>{'|'.join(SCALES)}))?"
    rf"(?P<after>(?:[-){SPACES}]|{_UNIT})*+)(?:(?<= )[{_STATUS}]{{1,2}})?",
    re.ASCII,
)
_DIGITS = {  # by decimal mark; groups of two are Indian
    ".": re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:,\d\d)*(?:[,{_GROUP}]\d{{3}})+)(?:\.\d*)?"),
    ",": re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[.{_GROUP}]\d{{3}})+)(?:,\d*)?"),
}


def blanked(cells: Cells, words: Collection[str]) -> Cells:
    """With a blank for each of these words, in any case."""
    found = pc.is_in(pc.utf8_lower(cells), pa.array([word.lower() for word in words], TEXT))
    return pc.if_else(found, "", cells)


def value_shapes(cells: Cells) -> Counter[str]:
    """How many cells have each shape, leaving out those that are missing."""
    codes, distinct = shapes(cells)
    counts = zip(distinct, np.bincount(codes).tolist(), strict=True)
    return Counter({shape: count for shape, count in counts if shape.lower() not in MISSING_WORDS})


def plain_numbers(cells: Cells, decimal: str = ".") -> np.ndarray | None:
    """Floats, if the column holds only blanks and numbers as programs write them; otherwise None."""
    cells = translate(cells, b",.", b"._") if decimal == "," else cells
    present = filled(cells)
    return cast(cells if present.all() else pc.if_else(present, cells, None), "float64")


def parse_numbers(cells: Cells, decimal: str) -> np.ndarray:
    """Floats, with NaN for every cell that is not a number. 4.9% is 4.9, and <1 is half of its bound."""
    if (numbers := plain_numbers(cells, decimal)) is not None:
        return numbers
    codes, distinct = shapes(cells)
    if any(shape != shape.translate(_FULL_WIDTH) for shape in distinct):
        return parse_numbers(pa.array([cell.translate(_FULL_WIDTH) for cell in cells.to_pylist()], TEXT), decimal)
    factors, powers, marks = _meanings(distinct, np.bincount(codes), decimal)
    digits = pc.if_else(np.isnan(factors)[codes], None, cells)
    for mark in sorted(marks, key=len, reverse=True):
        digits = pc.replace_substring(digits, mark, "")
    digits = pc.utf8_trim(digits, "".join(set("".join(distinct)) - set(f"01{decimal}")))
    digits = pc.replace_substring(digits, ",", ".") if decimal == "," else digits
    if any(powers):  # scaling in the text, unlike multiplying, gives exactly the float nearest to 101.41K
        digits = pc.binary_join_element_wise(digits, pa.array(powers, TEXT).take(codes), pa.scalar("", TEXT))
    return factors[codes] * np.asarray(digits.cast(pa.float64()))


def _meanings(written: list[str], counts: np.ndarray, decimal: str) -> tuple[np.ndarray, list[str], set[str]]:
    """Each shape's factor (NaN if it is no number) and exponent, and the marks that trimming would not remove."""
    factors, powers, units = np.full(len(written), np.nan), [""] * len(written), np.full(len(written), "", object)
    marks: set[str] = set()
    for at, shape in enumerate(written):
        if (match := NUMBER.fullmatch(shape)) and _DIGITS[decimal].fullmatch(match["digits"]):
            around = match["before"] + match["after"]
            factors[at] = (-1 if re.search(r"[-−–]|\(.*\)", around) else 1) * (0.5 if match["below"] else 1)
            powers[at] = f"e{SCALES[match['scale']]}" if match["scale"] else ""
            units[at] = re.sub(f"[-+−–(){SPACES}]", "", around)
            marks |= set(match["digits"]) - {"0", "1", decimal} | set(re.findall(r"kr\.", around))
    uses = Counter({unit: counts[units == unit].sum() for unit in dict.fromkeys(units) if unit})
    if uses["%"] < counts[~np.isnan(factors)].sum() / 2:
        del uses["%"]  # among bare numbers, 4.9% may be 4.9 or 0.049
    usual = max(uses, key=uses.__getitem__, default="")
    factors[(units != "") & (units != usual)] = np.nan  # kWh among MWh is not the same number
    return factors, powers, marks


def decimal_votes(counts: Counter[str]) -> tuple[int, int]:
    """How many more cells need a decimal point than a decimal comma, and how many differ by which it is."""
    votes = ambiguous = 0
    for shape, count in counts.items():
        if ("." in shape or "," in shape) and (match := NUMBER.fullmatch(shape)):
            point, comma = (bool(_DIGITS[mark].fullmatch(match["digits"])) for mark in ".,")
            votes += count * (point - comma)
            ambiguous += count * (point and comma and not {".", ","}.isdisjoint(match["digits"]))
    return votes, ambiguous
