"""Reading the one number that an answer gives, among currency signs, units and other words."""

import re
from fractions import Fraction
from typing import NamedTuple

from swarmnode.data.comparisons import READERS

_MOST_CHARACTERS = 200
CURRENCY_SIGNS = "$\u20ac\u00a3\u00a5\u20b9"
_CURRENCY = f"[{CURRENCY_SIGNS}]"
_AMOUNT = re.compile(
    rf"(?:[^\W\d][^\W\d]*[,:]?(?:['\u2019]s)? )*(?P<sign>-?)(?P<currency>{_CURRENCY}?) ?"
    r"(?P<number>[-+]?[\d.][\d.,]*(?:e[+-]?\d+)?(?: ?/ ?\d+)?|\\[dt]?frac\{-?\d+\}\{\d+\})"
    rf" ?(?P<percent>%|percent\b)?(?P<after>{_CURRENCY}?)\u00b0?"
    r"(?:(?: |(?=[^\W\d]{2}))(?:[^\W\d]|[ ,'\u2019/-])*)?",
    re.IGNORECASE,
)
# Words that change the value, deny it, or offer another.
QUALIFIERS = re.compile(
    r"(?<![^\W\d])(?:or|nor|not|no|never|neither|either|maybe|perhaps|possibly|except|unless|between|least|most"
    r"|(?:more|less|fewer|greater|larger|smaller) than(?= ?\W?\d)"
    r"|(?:over|under|above|below|up to)(?= ?\W?\d)|plus|minus"
    r"|negative|half|halves|thirds?|twice|dozens?|hundreds?|thousands?|[mb]illions?|squared|cubed|root|factorial"
    r"|pi|\u03c0|and (?:an?|one|two|three|four|five|six|seven|eight|nine|ten))\b|n['\u2019]t\b",
    re.IGNORECASE,
)
_NOISE = re.compile(r"\*\*|\\[()]|\^\{?\\circ\}?|<<[^<>]*>>")
_WORKING = re.compile(r"(?!.*\d[,;] ).*(?<![!<>])=")
_ONE_DIGIT_FRACTION = re.compile(r"(\\[dt]?frac) ?(\d)(\d)")


class Amount(NamedTuple):
    value: Fraction
    currency: str
    is_percent: bool


def read_amount(text: str) -> Amount | None:
    """`text` is in plain form. Of a calculation, the result counts."""
    if len(text) > _MOST_CHARACTERS or QUALIFIERS.search(text):
        return None
    working = _WORKING.match(text)
    text = _ONE_DIGIT_FRACTION.sub(r"\1{\2}{\3}", text[working.end() if working else 0 :])
    text = " ".join(_NOISE.sub(" ", text.replace("\N{MINUS SIGN}", "-")).split()).removesuffix(".").rstrip()
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    value = READERS["fraction"](found["sign"] + found["number"].removesuffix(","))
    currency = "" if found["currency"] == found["after"] else found["currency"] or found["after"]
    return None if value is None else Amount(value, currency, bool(found["percent"]))
