"""The answer checks of version 1 task files. docs/answers.md defines each, and they must never change."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn

from swarmnode.data.numbers import read_number, read_ratio

MAX_JSON_DEPTH = 32
# A tolerance this small only allows for rounding, so whole numbers must still be equal.
_ROUNDING = Fraction(1, 10**6)
_BLANKS = " \t\r\n"
_GAP = re.compile(r"[ \t\r\n]+")
_LETTER = re.compile(r"\(([a-z])\)|([a-z])\)?")
_MIXED_NUMBER = re.compile(r"\d\s+\d")


def _exact(text: str) -> str | None:
    return text.strip(_BLANKS).replace("\n", " ") or None


def _text(text: str) -> str | None:
    words = _GAP.sub(" ", unicodedata.normalize("NFC", text).casefold()).strip(" ")
    return words.removesuffix(".") or words or None


def _fraction(text: str) -> Fraction | None:
    if _MIXED_NUMBER.search(text):  # read_ratio would take 1 1/2 for 11/2
        return None
    terms = read_ratio(text)
    return Fraction(*terms) if terms else read_number(text)


def _choice(text: str) -> str | None:
    match = _LETTER.fullmatch(_text(text) or "")
    return match and (match[1] or match[2])


def _json(text: str) -> object:
    try:
        return _typed(json.loads(text, parse_int=Decimal, parse_float=Decimal, parse_constant=_refuse), 0)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _refuse(word: str) -> NoReturn:
    raise ValueError(word)


def _typed(value: Any, depth: int) -> object:
    """Pairs each scalar with its type, because True == 1 in Python but not in JSON."""
    if depth > MAX_JSON_DEPTH:
        _refuse("too deep")
    if isinstance(value, dict):
        return {key: _typed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, depth + 1) for item in value]
    return type(value), value


# Each parses a text into the value that its check compares, or None if it cannot.
READERS: dict[str, Callable[[str], Any]] = {
    "exact": _exact,
    "text": _text,
    "number": read_number,
    "fraction": _fraction,
    "choice": _choice,
    "any": _text,
    "json": _json,
}


def is_right(check: str, tolerance: Fraction, answers: Sequence[str], given: str) -> bool:
    read = READERS[check]
    value = read(given)
    if value is None:
        return False
    truths = [truth for truth in map(read, answers) if truth is not None]
    if check == "number":
        return any(is_near(value, truth, tolerance) for truth in truths)
    return value in truths


def is_near(value: Fraction, truth: Fraction, tolerance: Fraction) -> bool:
    if tolerance <= _ROUNDING and value.denominator == truth.denominator == 1:
        return value == truth
    return abs(value - truth) <= tolerance * abs(truth)
