"""Dates written as text, in any common format and language, or as numbers. One format serves a whole column."""

import datetime
import re
import unicodedata
import zoneinfo
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.errors import UserError
from lstmlab.tables.cells import TEXT, Cells, cast, extract, factorize, filled, shapes, spread
from lstmlab.tables.numbers import SPACES, plain_numbers
from lstmlab.tables.reading import fold

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
LANGUAGES = "en de de_AT fr es pt it nl sv da nb fi pl cs sk hu ro hr sl bg ru uk el tr id lt lv et ca he ar hi"
ORDERS = {"day-first": "%d", "month-first": "%m", "year-first": "%y"}
# Of dates whose parts have been set apart by single spaces
FORMATS = [
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %b", "%b %y", "%y %b"),
    *("%G w %V %u", "%Y d %j"),
]

DIGIT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
FIRST_YEAR, LAST_YEAR = 1600, 2200  # a number outside these is no year
SPREADSHEET_1970 = 25_569  # its number for 1 January 1970
# Many zones share their offsets; these are tried first for having the best-known names.
ZONES = ["America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/London"]
ZONES += ["Europe/Berlin", "Europe/Athens", "Australia/Sydney"]

# These two match folded column names.
DATE_NAME = re.compile(
    r"(trade|trading)?(date|datetime|timestamp)(utc|\(.*\))?|ds|datum|fecha|dato|tarih|дата|(交易)?日期|日付|날짜|일자"
)
DATED_NAME = re.compile(
    rf"{DATE_NAME.pattern}|.*(date|time|stamp).*|dt|ts|day|week|month|year|yr|quarter|p[eé]r[ií]od[eo]?|when|unix|epoch"
    "|yyyy.*|时间|年份?|月份|年月|monat|mois|mes|zeit(raum)?|woche|kw|semaine|semana"
)

YEAR = re.compile(r"(?i)(?:f?y ?)?((?:1[6-9]|2[01])\d\d)(?:\.0|[年년*]| ?\[yr\d+\])?")
DIGIT_DATE = re.compile(r"((?:19|20)\d\d)\.?(0[1-9]|1[0-2])([0-3]\d)?")  # 202401, 2024.01 or 20240131
MONTH = rf"(?:{'|'.join(MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?"
_DAY = "|".join([
    r"\d{1,4}[-/. ] ?\d\d?[-/. ] ?\d{1,4}\.?",
    r"\d{4}[-/m]\d\d?|\d\d?/\d{4}|\d\d-\d{4}|\d{4}[-/ ]?[qw]\d\d?|q\d[-/ ]?\d{4}",
    r"\d{2,4} ?[年년] ?\d\d? ?[月월]份?(?: ?\d\d? ?[日号일])?",
    rf"(?:\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*)?{MONTH}[-/ ]*\d{{1,4}}(?:(?:st|nd|rd|th)?[-/, ]+\d{{2,4}})?",
    rf"\d+[-/ ]{MONTH}",
])  # fmt: skip
CLOCK = rf"\d\d?(?:[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:[{SPACES}]?[ap]m)?|[{SPACES}]?[ap]m)"
_CLOCK_PARTS = re.compile(
    rf"(?ai)(?P<h>\d\d?)(?:[:.](?P<m>\d\d))?(?:[:.](?P<s>\d\d(?:[.,]\d+)?))?[{SPACES}]?(?:(?P<am>am)|(?P<pm>pm))?"
)
_OFFSET = r"(?:utc|gmt)?[-+]\d\d(?::?\d\d)?|z|(?:utc|gmt)(?:[-+]\d(?::\d\d)?)?"
DATE = re.compile(
    rf"(?ai)'?(?:{_WEEKDAY} )?(?P<day>{_DAY})(?: {_WEEKDAY})?"
    rf"(?:(?:t|,? +)(?P<clock>{CLOCK}) ?(?:(?P<offset>{_OFFSET})|[a-z]{{1,3}}t)?)?"
)
REWRITES = {  # rarer spellings, turned into usual ones
    r"^(\d{4})(\d\d)(\d\d)[T ]+(\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})(\d\d)(\d\d)[T ]+(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5",
    r"^(\w{3} \w{3}) +(\d+) ([\d:]+) (?:\w+ )?(\d{4})$": r"\1 \2 \4 \3",
    r"^(.*\d) [-–] \d.*$": r"\1",  # a period counts from its start
    r"^(\d\d?:\d\d)-\d\d?:\d\d$": r"\1",
    r"^(?:F?Y ?(\d{4})|(\d{4})[年년])$": r"\1\2-01",
    r"^(\d{4})(?:[-/ ]?[TK]|[年년] ?第?)([1-4])(?:季度?|분기)?$": r"\1q\2",
    r"^(?:[TK]([1-4])|([1-4])(?:Q|T|\. Quartal))[-/ ]?(\d{4})$": r"\3q\1\2",
    r"^(?:KW|W|Week) ?(\d\d?)[-/, ]+(\d{4})$": r"\2w\1",
}
_WORD = re.compile(r"[^\s\d.,:/+'-]+")
_WORDED_DATE = re.compile(r"(?=.*[^\W\d]{3})(?:.{0,30}\b\d{4}\b.{0,20}|(?:\d\d?\W+)?[^\W\d]+\W+\d\d)")
_IN_WORDS = {  # applied in turn
    r"(\d)(?:st|nd|rd|th)": r"\1",
    rf"({'|'.join(MONTHS)})[a-z]*": r" \1 ",
    r"^q(\d)\D?(\d+)$": r"\2q\1",
    r"w+(\d+)$": r" w \1 1",
    **{f"q+{quarter + 1}$": f" {3 * quarter + 1}" for quarter in range(4)},
    r"(\d)m": r"\1 ",
}


def respell(text: Cells) -> Cells:
    """The dates in spellings that `DATE` matches."""
    first = text[:5].to_pylist()
    for pattern, usual in REWRITES.items():
        if any(re.match(pattern, cell) for cell in first):
            text = pc.replace_substring_regex(text, pattern, usual)
            first = text[:5].to_pylist()
    _, sample = shapes(text.take(spread(len(text))))
    if any(_WORDED_DATE.fullmatch(shape) and not DATE.fullmatch(shape) for shape in sample):
        return pa.array(in_english(text.to_pylist()), TEXT)
    return text


def in_english(cells: list[str]) -> list[str]:
    """With English names for the months, from the language that knows the most of the cells' words."""
    words = {word: _plain(word) for word in {word for cell in cells for word in _WORD.findall(cell)}}
    names: dict[str, str] = {}
    for language in LANGUAGES.split() if words else ():
        names = max(names, _date_words(language), key=lambda known: len(known.keys() & words.values()))
        if names.keys() >= set(words.values()):
            break
    return [_WORD.sub(lambda word: names.get(words[word[0]], word[0]), cell).strip(" .,") for cell in cells]


@cache
def _date_words(language: str) -> dict[str, str]:
    """A language's names of months in English, and a blank for its weekdays and for words such as "de"."""
    from babel import Locale  # only such files pay for the import

    locale, words = Locale.parse(language), dict.fromkeys(["de", "del", "den", "er", "r", "г", "года", "uhr"], "")
    forms = [(context, width) for context in ("format", "stand-alone") for width in ("wide", "abbreviated")]
    words |= {_plain(name): "" for context, width in forms for name in locale.days[context][width].values()}
    months = {_plain(name): MONTHS[n - 1] for c, width in forms for n, name in locale.months[c][width].items()}
    starts = {name[:3]: month for name, month in months.items()}
    unclear = {name[:3] for name, month in months.items() if starts[name[:3]] != month}  # juin, juillet
    return words | {start: starts[start] for start in starts.keys() - unclear} | months | {"mrz": "mar"}


def _plain(name: str) -> str:
    """The last word, without case, accents or a full stop."""
    letters = unicodedata.normalize("NFKD", name.split()[-1].casefold().rstrip("."))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def parse_dates(text: Cells, name: str, order: str | None, flag: str) -> tuple[pd.DatetimeIndex, str | None]:
    """The column's times, NaT where a cell does not fit, and the order of day and month if there was a choice."""
    if (iso := cast(text, "datetime64[us]")) is not None:
        return pd.DatetimeIndex(iso, copy=False), None
    days, clocks, offsets = extract(respell(text), DATE, "day", "clock", "offset")
    codes, days = factorize(days)  # a long table has few different days, clock times and offsets
    wall, order = parse_days(pd.Series(days, dtype="str"), name, order, flag)
    wall = wall[codes]
    if (timed := filled(clocks)).any():
        wall += parse_clocks(clocks).where(timed, pd.Timedelta(0))
    if not filled(offsets).any():
        return wall, order
    codes, offsets = factorize(offsets)
    return _with_zone(wall, pd.to_timedelta([*map(_minutes, offsets.to_pylist())], unit="m")[codes]), order


def parse_clocks(text: Cells) -> pd.TimedeltaIndex:
    """Times of day, such as 18:00, 18.00.00, 6 PM and 24:00; NaT for anything else."""
    codes, clocks = factorize(respell(text))
    *parts, am, pm = extract(clocks, _CLOCK_PARTS, "h", "m", "s", "am", "pm")
    h, m, s = (np.asarray(plain_numbers(pc.replace_substring(part, ",", "."))) for part in parts)
    m, s = np.nan_to_num(m), np.nan_to_num(s)
    seconds = (np.where(filled(am) | filled(pm), h % 12 + 12 * filled(pm), h) * 60 + m) * 60 + s
    seconds[(h > 24) | (m >= 60) | (s >= 60)] = np.nan
    return pd.to_timedelta((seconds * 1e6).round(), unit="us")[codes]


def _minutes(offset: str) -> float:
    digits = "".join(filter(str.isdigit, offset))
    hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits or 0), 0)
    return (-1 if "-" in offset else 1) * (hours * 60 + minutes) if offset and hours < 15 and minutes < 60 else np.nan


def parse_days(written: pd.Series, name: str, order: str | None, flag: str) -> tuple[pd.DatetimeIndex, str | None]:
    """In the format that fits the most of them or, of several, spaces them evenly. `flag` gives the `order`."""
    days = _spaced(written)
    formats = _possible_formats(days.iloc[:: len(days) // 20 + 1]) or FORMATS[:1]
    if order:
        formats = [form for form in formats if _order(form) in (order, None)] or formats
    readings = {form: _with_format(days, form) for form in formats}
    most = max(times.notna().sum() for times in readings.values())
    fitting = sorted(
        (form for form in formats if readings[form].notna().sum() == most), key=lambda form: -_evenness(readings[form])
    )
    best, *rivals = fitting
    rivals = [form for form in rivals if not readings[form].equals(readings[best])]
    if most == len(days) and rivals and _evenness(readings[rivals[0]]) > _evenness(readings[best]) / 2:
        at = (readings[best] != readings[rivals[0]]).argmax()
        choices = " or ".join(f"{readings[form][at]:%d %B %Y} ({flag} {_order(form)})" for form in (best, rivals[0]))
        raise UserError(
            f"In column {name!r}, {written[at]!r} may be {choices}, and the spacing does not tell. Pass one."
        )
    return readings[best], _order(best)


def _spaced(written: pd.Series) -> pd.Series:
    """As `FORMATS` expect: Sept 1st, 2020 is `sep 1 2020`, Q3 2020 is `2020 7`, and 2020-W05 is `2020 w 05 1`."""
    days = written.str.lower()
    for pattern, usual in _IN_WORDS.items() if days.str.contains("[a-z]").any() else ():
        days = days.str.replace(pattern, usual, regex=True)
    return days.str.replace(r"[^0-9a-z]+", " ", regex=True).str.strip()


def _possible_formats(days: pd.Series) -> list[str]:
    """Those that fit one of a few days. A glance at the parts' lengths spares most of the slow attempts."""
    text, parts = "\n".join(days.tolist()), {"%Y": r"\d{4}", "%G": r"\d{4}", "%b": "[a-z]{3}"}
    patterns = {form: re.sub("%.", lambda code: parts.get(code[0], r"\d{1,3}"), form) for form in FORMATS}
    similar = [form for form in FORMATS if re.search(f"(?m)^{patterns[form]}$", text)]
    return [form for form in similar if _with_format(days, form).notna().any()]


def _order(form: str) -> str | None:
    if "%m" not in form or "%d" not in form:
        return None
    return next((order for order, start in ORDERS.items() if form.startswith(start)), None)


def _with_format(days: pd.Series, form: str) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(pd.to_datetime(days, format=form, errors="coerce", cache=False)).as_unit("us")
    if "%y" in form:  # 49 is 1949: data looks back much further than it looks ahead
        times = times.where(times.year <= datetime.date.today().year + 10, times - pd.DateOffset(years=100))
    return times


def _evenness(days: pd.DatetimeIndex) -> float:
    """The share of their span that the days fill at their usual step. Swapping day and month tears holes in it."""
    steps = np.diff(np.sort(days.dropna().unique().asi8))
    if not len(steps):
        return 1.0
    in_order = days.is_monotonic_increasing or days.is_monotonic_decreasing
    share = np.minimum(steps, np.quantile(steps, 0.5, method="lower")).sum() / steps.sum()
    return float(share if in_order else 0.4 * share)


def _with_zone(wall: pd.DatetimeIndex, offsets: pd.TimedeltaIndex) -> pd.DatetimeIndex:
    """The times in a zone that has these offsets at these moments, or in UTC if there is none."""
    moments = (wall - offsets).tz_localize("UTC")
    if moments.hasnans:
        return moments
    if offsets.min() == offsets.max():
        return moments.tz_convert(datetime.timezone(offsets[0]))
    order = np.argsort(moments.asi8, kind="stable")
    changes = np.flatnonzero(np.diff(offsets.asi8[order]))[:200]
    probes = order[np.concatenate([changes, changes + 1])]
    for zones in (lambda: ZONES, lambda: sorted(zoneinfo.available_timezones())):
        for zone in zones():
            if all(moments[at].tz_convert(zone).utcoffset() == offsets[at] for at in probes):
                return moments.tz_convert(zone)
    return moments


def from_numbers(numbers: np.ndarray, name: str, named: bool) -> pd.Index:
    """Dates if the numbers are 20240131, years, Unix time or spreadsheet days; otherwise the numbers.

    Years and days are dates only in a column that is `named` as a time.
    """
    hundredths = np.round(numbers * 100, 6)
    if FIRST_YEAR < numbers.min() < LAST_YEAR and np.isin(hundredths % 100, range(1, 13)).all():
        numbers = hundredths  # 2024.03 is a month
    # A bad cell does not change the format.
    low, usual, high = np.nanquantile(numbers, [0.02, 0.5, 0.98], method="nearest")
    digits = len(f"{usual:.0f}")
    if digits in DIGIT_FORMATS and (named or digits > 4) and FIRST_YEAR <= usual / 10 ** (digits - 4) < LAST_YEAR:
        dates = _from_digits(numbers, digits, name)
        if dates.notna().mean() > 0.9 and (digits > 4 or (low >= FIRST_YEAR and high < LAST_YEAR)):
            return dates
    if named:
        for per_second in (1, 1e3, 1e6, 1e9):
            if low / per_second > 1e8 and high / per_second < 5e9:  # 1973 to 2128
                return pd.to_datetime(np.round(numbers * (1e6 / per_second)), unit="us", errors="coerce")
        if low > (10_000 if DATE_NAME.fullmatch(fold(name)) else 30_000) and high < 60_000:  # to 2064
            return pd.to_datetime(np.round((numbers - SPREADSHEET_1970) * 86_400), unit="s", errors="coerce")
    whole = (numbers % 1 == 0).all() and (np.abs(numbers) < 2**53).all()
    return pd.Index(numbers.astype("int64") if whole else numbers)


def _from_digits(numbers: np.ndarray, digits: int, name: str) -> pd.DatetimeIndex:
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    text = pd.Series(distinct).map("{:.15g}".format).astype("str")
    text, form = text.where(text.str.len() == digits), DIGIT_FORMATS[digits]
    if digits == 6 and "week" in fold(name):
        text, form = text + "1", "%G%V%u"
    return pd.DatetimeIndex(pd.to_datetime(text, format=form, errors="coerce"))[codes]
