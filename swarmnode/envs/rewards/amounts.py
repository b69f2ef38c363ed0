"""Reads the one number that an answer asserts, among currency signs, units and other words."""

import math
import re
from fractions import Fraction
from typing import NamedTuple
from unicodedata import normalize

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
_POWER_OF_TEN = re.compile(
    r"(?<=\d) ?(?:\\times|\\cdot|[*x\u00d7\u00b7]) ?10 ?(?:\^|\*\*) ?"
    r"(?:\{ ?([+-]?\d{1,2}) ?\}|\(([+-]?\d{1,2})\)|([+-]?\d{1,2})(?!\d))"
)
_VULGAR_FRACTION = re.compile("[\u00bc-\u00be\u2150-\u215e]")
_MIXED_NUMBER = re.compile(
    r"\A(-?\$?)(\d{1,9})(?: (\d{1,9})/(\d{1,9})| ?\\[dt]?frac\{(\d{1,9})\}\{(\d{1,9})\})(?![\d.])"
)
_POWER_OR_ROOT = re.compile(r"(\d{1,6})\^\{?(-?\d{1,2})\}?|\\sqrt\{(\d{1,30})\}")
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
    text = _POWER_OF_TEN.sub(lambda found: f"e{found[1] or found[2] or found[3]}", text)
    text = _in_one_number(text, question)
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


def _in_one_number(text: str, question: str) -> str:
    """Respells a mixed number, or a lone power or root, unless working that out is what the question asks."""

    def improper(found: re.Match[str]) -> str:
        whole, above, below = (int(part) for part in found.groups()[1:] if part)
        return f"{found[1]}{whole * below + above}/{below}" if 0 < above < below else found[0]

    digits = re.findall(r"\d+", text)
    if digits[1:] and " ".join(digits) in " ".join(re.findall(r"\d+", question)):
        return text
    text = _VULGAR_FRACTION.sub(
        lambda one: " " + normalize("NFKC", one[0]).replace("\u2044", "/"), text
    ).strip()
    if found := _POWER_OR_ROOT.fullmatch(text):
        if found[3] and found[3] not in question and math.isqrt(int(found[3])) ** 2 == int(found[3]):
            return str(math.isqrt(int(found[3])))
        if found[1] and int(found[1]):
            return str(Fraction(found[1]) ** int(found[2]))
    return _MIXED_NUMBER.sub(improper, text)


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
