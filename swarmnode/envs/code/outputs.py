"""Compares what a program printed, or a function returned, with what a test expects."""

import json
import math
import re
from typing import Any

# CodeContests' grader allows the absolute error, and most problems state the relative one.
_ABSOLUTE, _RELATIVE = 1e-5, 1e-6
_DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_MAX_DIGITS = 400


def is_same_output(output: str, expected: str) -> bool:
    """Word by word, as contest judges compare."""
    given, wanted = output.split(), expected.split()
    return given == wanted or (len(given) == len(wanted) and all(map(_is_same_word, given, wanted)))


def _is_same_word(given: str, wanted: str) -> bool:
    if given == wanted or (given.lower() == wanted.lower() and wanted.lower() in ("yes", "no")):
        return True
    if not all(len(one) <= _MAX_DIGITS and _DECIMAL.fullmatch(one) for one in (given, wanted)):
        return False
    if wanted.lstrip("+-").isdigit():  # a whole number has no tolerance, and 007 is not 7
        whole, point, decimals = given.partition(".")
        return bool(point) and whole == wanted and not decimals.strip("0")
    return _is_close(float(given), float(wanted))


def is_same_result(output: str, expected: str, may_be_wrapped: bool) -> bool:
    """Both are JSON, so a tuple equals a list."""
    try:
        # Whole numbers stay text, since Python limits the digits that it converts.
        given, wanted = (json.loads(text, parse_int=_Whole) for text in (output, expected))
        is_wrapped = may_be_wrapped and isinstance(wanted, list) and len(wanted) == 1
        return _is_same_value(given, wanted) or (is_wrapped and _is_same_value(given, wanted[0]))
    except (ValueError, RecursionError):
        return False


class _Whole(str):
    __slots__ = ()


def _is_same_value(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return (
            isinstance(given, list) and len(given) == len(wanted) and all(map(_is_same_value, given, wanted))
        )
    if isinstance(wanted, dict):
        return (
            isinstance(given, dict)
            and given.keys() == wanted.keys()
            and all(_is_same_value(given[key], wanted[key]) for key in wanted)
        )
    given, wanted = (
        _Whole(int(one)) if isinstance(one, bool) else one for one in (given, wanted)
    )  # as in Python
    if isinstance(wanted, float):
        return isinstance(given, float | _Whole) and _is_close(float(given), wanted)
    if isinstance(wanted, _Whole) and isinstance(given, float):
        return given.is_integer() and str(int(given)) == wanted
    return type(given) is type(wanted) and bool(given == wanted)


def _is_close(given: float, wanted: float) -> bool:
    return math.isclose(given, wanted, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE)
