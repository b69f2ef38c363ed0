"""Reads the one number that an answer asserts, among currency signs, units and other words."""

import re
from fractions import Fraction
from typing import NamedTuple

from swarmnode.data.answers.numbers import CURRENCY_SIGNS, read_fraction, read_ratio
from swarmnode.envs.rewards.wording import QUALIFIERS, has_doubts, is_asserted, unit_of

_MAX_CHARACTERS = 200
_CURRENCY = f"[{CURRENCY_SIGNS}]"
_AMOUNT = re.compile(
    rf"(?P<before>(?:[^\W\d]+(?:['\u2019]s)?[,:]? )*)(?P<sign>-?)(?P<currency>{_CURRENCY}?) ?"
    r"(?P<number>[-+]?[\d.][\d.,]*(?:e[+-]?\d+)?(?: ?/ ?\d+)?|\\[dt]?frac\{-?\d+\}\{\d+\})"
    rf" ?(?P<percent>%|percent\b)?(?P<currency_after>{_CURRENCY}?)\u00b0?"
    r"(?P<after>(?:(?: |(?=[^\W\d]{2}))(?:[^\W\d]|[ ,'\u2019/-])*)?)",
    re.IGNORECASE,
)
_NOISE = re.compile(r"\*\*|\\[()]|\^\{?\\circ\}?|<<[^<>]*>>")
_ONE_DIGIT_FRACTION = re.compile(r"(\\[dt]?frac) ?(\d)(\d)")
_COMMAND = re.compile(r"\\[A-Za-z]+")
_ARITHMETIC = re.compile(r"\d[^=]{0,30}?(?:[-+*/^\u00d7\u00f7]| x |\\times|\\cdot|\\div) ?[^\w=]{0,3}\d")
_NOT_AN_EQUALITY = re.compile(r"[<>?~\u2260\u2264\u2265]|(?<!\d)!$|/$|\\(?:neq?|not|[lg]eq?|[lg]t)\b")
_ENDS_AN_EQUATION = re.compile(r"\d(?:[,;.] | and |[,;][^\W\d]| ?[&|])|\d [^\W\d]\s*$")


class Amount(NamedTuple):
    value: Fraction
    currency: str
    is_percent: bool
    unit: str
    terms: tuple[int, int] | None  # the numerator and the denominator, if it is written as a fraction


def read_amount(text: str, question: str) -> Amount | None:
    """The one number that `text` (in `plain` form) asserts, or None. For a calculation, its result."""
    if len(text) > _MAX_CHARACTERS or QUALIFIERS.search(text):
        return None
    text = _ONE_DIGIT_FRACTION.sub(r"\1{\2}{\3}", text).replace("\N{MINUS SIGN}", "-")
    *working, result = _NOISE.sub(" ", text).split("=")
    if not (found := _AMOUNT.fullmatch(" ".join(result.split()).removesuffix(".").rstrip())):
        return None
    number = found["sign"] + found["number"].removesuffix(",")
    if (value := read_fraction(number)) is None or not _leads_to(working, value):
        return None
    steps = _COMMAND.sub(" ", " is ".join([*working, ""]))  # "Total = 17" reads as "Total is 17"
    if any(map(_ARITHMETIC.search, working)):  # any words may explain a calculation, except doubts
        if has_doubts(steps, "", question):
            return None
        steps = ""
    if not is_asserted(steps + found["before"], found["after"], question, is_one=abs(value) == 1):
        return None
    signs = found["currency"], found["currency_after"]
    currency = "" if signs[0] == signs[1] else signs[0] or signs[1]
    terms = read_ratio(number) if "/" in number or "frac" in number else None
    return Amount(value, currency, bool(found["percent"]), unit_of(found["after"]), terms)


def ends_an_equation(step: str) -> bool:
    """Whether the text before an "=" ends one equation and starts another: "16, x" in "x = 16, x = 17"."""
    return bool(_ENDS_AN_EQUATION.search(step)) and not _ARITHMETIC.search(step)


def _leads_to(working: list[str], value: Fraction) -> bool:
    """Whether the steps before the last "=" offer no other answer, as "16 = 17" and "x = 16, x = 17" do."""
    return not any(
        _NOT_AN_EQUALITY.search(step)
        or ends_an_equation(step)
        or (not re.search(r"[/\\]", step) and read_fraction(step) not in (None, value))
        for step in working
    )
