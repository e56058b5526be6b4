"""Times that are written as numbers. The column's name helps to tell them from other numbers."""

import re

import numpy as np
import pandas as pd

from lstmlab.tables.names import fold

# These match folded names.
DATE_NAME = re.compile(r"(trade|trading)?(date|datetime|timestamp)(utc|\(.*\))?|ds|datum|fecha|(交易)?日期")
DATED_NAME = re.compile(
    rf"{DATE_NAME.pattern}|.*(date|time|stamp).*|dt|ts|day|week|month|year|yr|period|when|unix|epoch|yyyy.*|时间|年份?|月份"
    "|monat|mois|mes"
)
DIGIT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def from_numbers(numbers: np.ndarray, name: str) -> pd.Index:
    """Dates if the numbers are 20240131, years, Unix time or spreadsheet days; otherwise the numbers."""
    # A bad cell does not change the format.
    low, usual, high = np.nanquantile(numbers, [0.02, 0.5, 0.98], method="nearest")
    named, digits = DATED_NAME.fullmatch(fold(name)), len(f"{usual:.0f}")
    if digits in DIGIT_FORMATS and (named or digits >= 8) and 1600 <= usual / 10 ** (digits - 4) < 2200:
        dates = _from_digits(numbers, digits, name)
        if dates.notna().mean() > 0.9 and (digits > 4 or (low >= 1600 and high < 2200)):
            return dates
    if named:
        for per_second in (1, 1e3, 1e6, 1e9):
            if low / per_second > 1e8 and high / per_second < 5e9:
                return pd.to_datetime(np.round(numbers * (1e6 / per_second)), unit="us", errors="coerce")
        if low > (10_000 if DATE_NAME.fullmatch(fold(name)) else 30_000) and high < 60_000:
            return pd.to_datetime(np.round((numbers - 25_569) * 86_400), unit="s", errors="coerce")  # 25,569 is 1970
    whole = (numbers % 1 == 0).all() and (np.abs(numbers) < 2**53).all()
    return pd.Index(numbers.astype("int64") if whole else numbers)


def _from_digits(numbers: np.ndarray, digits: int, name: str) -> pd.DatetimeIndex:
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    text = pd.Series(distinct).map("{:.15g}".format).astype("str")
    text, form = text.where(text.str.len() == digits), DIGIT_FORMATS[digits]
    if digits == 6 and "week" in fold(name):
        text, form = text + "1", "%G%V%u"
    return pd.DatetimeIndex(pd.to_datetime(text, format=form, errors="coerce"))[codes]
