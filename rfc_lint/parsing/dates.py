"""Dates, in the spellings that people use."""

import re
from contextlib import suppress
from datetime import date

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})\s?[-/.年_ ]\s?(\d\d?)\s?[-/.月_ ]\s?(\d\d?)(?!\d)")
_COMPACT = re.compile(r"(?<!\d)(\d{4})(\d\d)(\d\d)(?!\d)")
_YEAR_LAST = re.compile(r"(?<![\d/.-])(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?![\d/.-])")
_MONTH_NAME = re.compile(rf"(?i)({'|'.join(_MONTHS)})[a-z]*")
_YEARS = range(1990, 2100)


def readings(text: str) -> list[date]:
    """Every day that `text` may mean: 01/02/2024 has two, and 2024-02-30 has none."""
    text = text[:200]
    triples = [
        tuple(map(int, m.groups())) for p in (_YEAR_FIRST, _COMPACT) for m in p.finditer(text)
    ]
    if not triples and (match := _YEAR_LAST.search(text)):
        a, b, year = map(int, match.groups())
        triples = [(year, a, b), (year, b, a), (a, b, year)]
    elif not triples and (name := _MONTH_NAME.search(text)):
        numbers = [int(number) for number in re.findall(r"\d+", text)[:2]]
        month = _MONTHS.index(name[1].lower()) + 1
        if len(numbers) == 2:
            triples = [(numbers[1], month, numbers[0]), (numbers[0], month, numbers[1])]
    days = []
    for year, month, day in triples:
        year += 2000 * (year < 100)
        with suppress(ValueError, OverflowError):
            days += [date(year, month, day)] if year in _YEARS else []
    return days
