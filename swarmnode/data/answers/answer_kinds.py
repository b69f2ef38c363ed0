"""Chooses a file's answer check from its answers, and converts the answers to the form the check reads."""

import logging
import re
from collections.abc import Callable
from functools import lru_cache

from swarmnode.data.answers.answer_values import read_choice, read_json
from swarmnode.data.answers.markup import plain
from swarmnode.data.answers.near_misses import NearMisses
from swarmnode.data.answers.numbers import CURRENCY_SIGNS, MAX_NUMBER_CHARACTERS, read_fraction, read_number
from swarmnode.data.import_state import BadRow, ImportState, quoted_excerpt
from swarmnode.data.readers.json_text import read_structure, write_json

log = logging.getLogger(__name__)

_KIND = re.compile(
    r"""[+\-\u2212]?(?:
        (?P<whole>0|[1-9]\d*)
      | (?P<comma_or_thousands>[1-9]\d{0,2},\d{3})
      | (?P<point_or_thousands>[1-9]\d{0,2}\.\d{3})
      | (?P<point>(?:(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,2})?)
      | (?P<comma>(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[. \u202f']\d{3})+),\d+(?:[eE][+-]?\d{1,2})?)
      | (?P<grouped>[1-9]\d{0,2}(?:[. \u202f']\d{3})+)
    )
    | (?P<padded>0\d{1,2})
    | (?P<ratio>-?(?:0|[1-9]\d*)\ ?/\ ?[1-9]\d*|\$?-?\\[dt]?frac\{-?\d+\}\{[1-9]\d*\}\$?)
    | (?P<letter>[A-Ja-j]|[A-J][.)]|\([A-Ja-j]\))""",
    re.ASCII | re.VERBOSE,
)
_LATEX = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|infty|cdot|times|circ|pm|left|begin|cup|[lg]eq?|sin|cos|tan|log|ln|binom|overline)\b"
    r"|[\w)]\^[\w{]|\u221a|\b(?:np\.\w+|sqrt)\(|\A\$.+\$\Z"
)
_FORMULA = re.compile(r"\$[^$\s](?:[^$\n]{0,200}[^$\s])?\$(?!\d)|\\[(\[]")
_POINT_KINDS = {"whole", "point", "point_or_thousands", "comma_or_thousands"}
_COMMA_KINDS = {"whole", "comma", "grouped", "point_or_thousands", "comma_or_thousands"}
_TO_POINT = str.maketrans(",", ".", ". \u202f'")
_KINDS_OF_CHECK = {"number": _POINT_KINDS, "fraction": _POINT_KINDS | {"ratio"}, "choice": {"letter"}}
_READERS: dict[str, Callable[[str], object]] = {
    "number": read_number,
    "fraction": read_fraction,
    "choice": read_choice,
    "json": read_json,
}
_EXPECTED = {"number": "a number", "fraction": "a fraction", "choice": "a choice's letter", "json": "JSON"}
_ANSWERS_REMEMBERED = 4096
_USE_TEXT_CHECK = "give --answer-check text to compare them as written"

Convert = Callable[[str], list[str]]


class AnswerKinds:
    """Sorts answers into kinds, to choose a check. 007 counts as text, unless the questions are maths."""

    def __init__(self, source: ImportState) -> None:
        self._source = source
        self._first: dict[str | None, tuple[int, str]] = {}  # each kind's first row and answer
        self._numbers = 0
        self._items: set[str | None] = set()  # the kinds of the texts in lists
        self._near_misses = NearMisses()
        self._kind_of_short = lru_cache(_ANSWERS_REMEMBERED)(self._kind_of)  # labels repeat

    def add(self, row: int, question: str, answer: str) -> None:
        self._near_misses.add(question, answer)
        is_short = len(answer) <= MAX_NUMBER_CHARACTERS
        kind = self._kind_of_short(answer) if is_short else self._kind_of_text(answer)
        if kind in _POINT_KINDS:
            self._numbers += 1
        if not self._source.has_maths_problems and ("$" in question or "\\" in question):
            self._source.has_maths_problems = bool(_FORMULA.search(question))
        if kind not in self._first:
            self._first[kind] = row, answer

    def _kind_of(self, answer: str) -> str | None:
        match = _KIND.fullmatch(answer) or _KIND.fullmatch(_without_markup_and_units(answer))
        return match.lastgroup if match else self._kind_of_text(answer)

    def _kind_of_text(self, answer: str) -> str:
        """The kind of an answer that is not a number or a letter. It notes the kinds of a list's items."""
        if (value := read_structure(answer)) is None:
            return "latex" if _LATEX.search(answer) else "other"
        if not _is_string_list(value):
            return "structure"
        for item in value:
            found = _KIND.fullmatch(_without_markup_and_units(item[: MAX_NUMBER_CHARACTERS + 1]))
            self._items.add("latex" if _LATEX.search(item) else found and found.lastgroup)
        return "texts"

    def choose_check(self, asked: str) -> tuple[str, Convert | None]:
        """Returns the check, and a function to convert each answer if one is needed."""
        if self._source.has_maths_problems and (first := self._first.pop("padded", None)):
            self._first.setdefault("whole", first)  # AIME writes 25 as 025
        commas = asked in ("auto", "number", "fraction") and self._has_decimal_commas(asked)
        check = asked
        if asked == "auto":
            check = "number" if commas else self._automatic_check()
        if commas:
            self._source.note("decimal commas were read as points")
            return check, lambda answer: _validated(check, _with_decimal_point(answer))
        if check in ("number", "math") and "texts" in self._first:
            return check, lambda answer: [_with_one_formula(item) for item in _list_items(answer)]
        if check == "any":
            return check, _alternatives if asked == "any" else _list_items
        if check == "json":
            return check, _canonical_json
        if check in _KINDS_OF_CHECK and not self._first.keys() <= _KINDS_OF_CHECK[check]:
            return check, lambda answer: _validated(check, answer)
        return check, None

    def _automatic_check(self) -> str:
        check = self._check_for_kinds()
        if stricter := self._near_misses.stricter_check(check):
            check, reason = stricter
            self._source.note(reason)
        return check

    def _check_for_kinds(self) -> str:
        kinds = self._first.keys()
        for check, read in _KINDS_OF_CHECK.items():
            if kinds <= read:
                return check
        if (
            "latex" in kinds
            or self._source.has_boxes
            or ("latex" in self._items and "structure" not in kinds)
        ):
            return "math"
        if "texts" in kinds and (kinds - {"texts"}) | self._items <= _POINT_KINDS:
            return "number"
        if "texts" in kinds and "structure" not in kinds:
            self._source.note("a list offers several right answers; --answer-check json asks for all of it")
            return "any"
        if kinds <= {"texts", "structure"}:
            return "json"
        if 2 * self._numbers >= self._source.count:
            row, answer = min(self._first[kind] for kind in kinds - _POINT_KINDS)
            log.warning(
                "%s, %s: the answer %s is not a plain number, so all answers are compared as text.",
                *(self._source.name, self._source.place(row), quoted_excerpt(answer)),
            )
        return "text"

    def _has_decimal_commas(self, asked: str) -> bool:
        kinds, separator = self._first.keys(), self._source.separator
        if asked == "auto" and not (separator and kinds <= _POINT_KINDS | _COMMA_KINDS):
            return False
        if "comma" in kinds and "point" in kinds:
            row, answer = self._first["point"]
            other = f"{quoted_excerpt(answer)} on {self._source.place(row)} has none"
            self._refuse("comma", f"has a decimal comma, and {other}. Write all alike, or {_USE_TEXT_CHECK}")
        if "comma" in kinds and asked == "auto" and separator == ",":
            self._refuse("comma", "may be a number or a list. Give --answer-check number, or text")
        if separator == ";" and not kinds & {"comma", "point"}:
            if "comma_or_thousands" in kinds:
                fix = f"Write it with a decimal point or with no separator, or {_USE_TEXT_CHECK}"
                self._refuse("comma_or_thousands", f"may have a decimal comma or a thousands comma. {fix}")
            if "point_or_thousands" in kinds:
                self._source.note(f"the point in {self._first['point_or_thousands'][1]} is a decimal point")
        return "comma" in kinds

    def _refuse(self, kind: str, cause: str) -> None:
        row, answer = self._first[kind]
        raise self._source.error_in_row(row, f"the answer {quoted_excerpt(answer)} {cause}.")


def _without_markup_and_units(answer: str) -> str:
    return plain(answer).strip(f"{CURRENCY_SIGNS}% ")


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is str for item in value)


def _with_decimal_point(answer: str) -> str:
    match = _KIND.fullmatch(_without_markup_and_units(answer))
    return answer.translate(_TO_POINT) if match and match.lastgroup in _COMMA_KINDS else answer


def _validated(check: str, answer: str) -> list[str]:
    if _READERS[check](answer) is None and (
        check == "json" or _READERS[check](_without_markup_and_units(answer)) is None
    ):
        raise BadRow(
            f"the answer {quoted_excerpt(answer)} is not {_EXPECTED[check]}. Repair it, or {_USE_TEXT_CHECK}."
        )
    return [answer]


def _canonical_json(answer: str) -> list[str]:
    value = read_structure(_validated("json", answer)[0])
    return [answer if value is None else write_json(value)]


def _list_items(answer: str) -> list[str]:
    value = read_structure(answer)
    if not isinstance(value, list) or not value:
        return [answer]
    return [item if isinstance(item, str) else write_json(item) for item in value]


def _with_one_formula(answer: str) -> str:
    """Joins formulas that are set apart, as OlympiadBench's "$1$, $2$" are."""
    return answer.replace("$", "") if answer.count("$") > 2 and "\\$" not in answer else answer


def _alternatives(answer: str) -> list[str]:
    return _list_items(answer) if read_structure(answer) else answer.split("|")
