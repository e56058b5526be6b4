"""Numbers as people write them: 1,234.5  1.234,5  $12  (3.50)  4.9%  101.4K."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = [
    *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "none", "nil", "missing", r"\n"),
    *(
        "#n/a",
        "#na",
        "#div/0!",
        "#value!",
        "#num!",
        "#ref!",
        "#null!",
        "-",
        "--",
        "---",
        "–",
        "—",
        "?",
        ".",
        "..",
        "...",
    ),
]
SCALES = {"k": 3, "K": 3, "M": 6, "B": 9, "bn": 9, "万": 4, "亿": 8}  # powers of ten
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

# Patterns are for Arrow's engine, RE2.
MEASURES = "°[CF]?|℃|[kMG]Wh?|kg|km|cm|mm|hPa|ppm|pcs|units"
_UNIT = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|USD|EUR|GBP|CNY|RMB|JPY|CHF|INR|CAD|AUD|kr\.?|zł|元|%|％|{MEASURES})"
_SCALE = "|".join(SCALES)
_GROUP = r"\p{Zs}'’"
LOOKS_LIKE_NUMBER = (
    rf"'?(?P<before>(?:[-+−–(\p{{Zs}}]|{_UNIT})*)(?P<digits>\d(?:[\d.,{_GROUP}]*[\d.])?|[.,]\d+)"
    rf"(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?\p{{Zs}}?(?P<scale>{_SCALE})?(?P<after>(?:[-)\p{{Zs}}]|{_UNIT})*)"
)
_DIGITS = {  # by decimal mark; groups of two are Indian
    ".": rf"(?:\d*|[1-9]\d{{0,2}}(?:,\d\d)*(?:[,{_GROUP}]\d{{3}})+)(?:\.\d*)?",
    ",": rf"(?:\d*|[1-9]\d{{0,2}}(?:[.{_GROUP}]\d{{3}})+)(?:,\d*)?",
}


def plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """The quick way, for a column that holds only blanks and numbers as programs write them; otherwise None."""
    text = pa.array(cells.array)
    try:
        _floats(text[:100].filter(pc.not_equal(text[:100], "")))  # Arrow is slow to fail on a long column
        return _floats(pc.if_else(pc.equal(text, ""), None, text))
    except pa.ArrowInvalid:
        return None


def parse_numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """Floats, with NaN for every cell that is not a number. A percentage keeps its size: 4.9% is 4.9."""
    plain = cells if decimal == "." else cells.str.replace(".", "_").str.replace(",", ".")
    if (numbers := plain_numbers(plain)) is not None:
        return numbers
    simple = matches(plain, r"-?\d+(?:\.\d+)?")
    numbers = np.full(len(cells), np.nan)
    numbers[simple] = _floats(pa.array(plain[simple]))
    rest = cells[~simple]
    parts = extract(rest.str.translate(_FULL_WIDTH) if rest.str.contains("[！-～]").any() else rest, LOOKS_LIKE_NUMBER)
    digits = parts.digits.where(matches(parts.digits, _DIGITS[decimal]))
    digits = digits.str.replace(rf"[^0-9{decimal}]", "", regex=True).str.replace(",", ".")
    power = parts.exponent.replace("", "0").astype(float) + parts.scale.map(SCALES).astype(float).fillna(0)
    # Scaling in the text, unlike multiplying, gives exactly the float nearest to 101.41K.
    sizes = _floats(pa.array(digits + "e" + power.astype("Int64").astype("str")))
    marks = parts.before + parts.after
    negative = marks.str.contains(r"[-−–]|\(.*\)").to_numpy()
    units = marks.str.replace("[-+−–() \xa0\u202f]", "", regex=True).replace("", None)
    if units.nunique() > 1:  # kWh among MWh is not the same number
        sizes = np.where(units.isna() | (units == units.mode()[0]), sizes, np.nan)
    numbers[~simple] = np.where(negative, -sizes, sizes)
    return numbers


def decimal_votes(cells: pd.Series) -> tuple[int, int]:
    """How many more cells need a decimal point than a decimal comma, and how many differ by which it is."""
    digits = extract(cells, LOOKS_LIKE_NUMBER).digits
    point, comma = (matches(digits, _DIGITS[mark]) for mark in ".,")
    return int(point.sum() - comma.sum()), int((point & comma & digits.str.contains("[.,]")).sum())


def matches(cells: pd.Series, pattern: str) -> np.ndarray:
    """Like `Series.str.fullmatch`, which may hand a column to Python's slower engine, with its wider idea of digits."""
    found = pc.match_substring_regex(pa.array(cells, pa.large_string()), f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def extract(cells: pd.Series, pattern: str) -> pd.DataFrame:
    """Like `Series.str.extract` on whole cells, but in Arrow: a group that matched nothing is ""."""
    groups = pc.extract_regex(pa.array(cells, pa.large_string()), f"^(?:{pattern})$")
    return pd.DataFrame(
        {field.name: pd.array(group, dtype="str") for field, group in zip(groups.type, groups.flatten(), strict=True)}
    )


def _floats(text: pa.Array) -> np.ndarray:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
