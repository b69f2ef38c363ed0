"""Parses numbers and fractions in linear time and without eval, since answers come from other peers."""

import re
from fractions import Fraction

MAX_NUMBER_CHARACTERS = 100
CURRENCY_SIGNS = "$\u20ac\u00a3\u00a5\u20b9"
_MIXED_NUMBER = re.compile(r"\d\s+\d")
_NUMBER = re.compile(r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[+-]?\d{1,2})?", re.ASCII)
_RATIO = re.compile(r"(-?\d+)/(\d+)|(-?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", re.ASCII)


def _trimmed(answer: str) -> str:
    return answer.strip(" \t\r\n").removesuffix(".").lower()


def read_number(text: str) -> Fraction | None:
    """A decimal number, with commas only between thousands."""
    text = _trimmed(text).replace("\N{MINUS SIGN}", "-")
    if len(text) > MAX_NUMBER_CHARACTERS or not _NUMBER.fullmatch(text):
        return None
    return Fraction(text.replace(",", ""))


def read_ratio(text: str) -> tuple[int, int] | None:
    """Numerator and denominator as written, from 3/4, \\frac{3}{4} or a whole number."""
    text = "".join(_trimmed(text).strip("$").split())
    if len(text) > MAX_NUMBER_CHARACTERS:
        return None
    match = _RATIO.fullmatch(text if "/" in text or "\\" in text else f"{text}/1")
    if not match:
        return None
    above, below = int(match[1] or match[4]) * (-1 if match[3] else 1), int(match[2] or match[5])
    return (above, below) if below else None


def read_fraction(text: str) -> Fraction | None:
    """The value of a ratio or of a decimal number."""
    if _MIXED_NUMBER.search(text):  # read_ratio would take 1 1/2 for 11/2
        return None
    terms = read_ratio(text)
    return Fraction(*terms) if terms else read_number(text)
