"""The answer checks of version 2 task files. They forgive what carries no meaning, on both sides.

docs/answers.md defines each, and peers must agree on them. Version 1's are in comparisons.py.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from swarmnode.data import comparisons
from swarmnode.data.amounts import CURRENCY_SIGNS, QUALIFIERS, read_amount
from swarmnode.data.final_answers import OR
from swarmnode.data.markup import plain, unwrapped

CHECKS = (*comparisons.READERS, "math", "reward", "code")
_MOST_ALTERNATIVES = 8
_MOST_MATH_CHARACTERS = 256  # or twice the true answer's

_CHOICE = re.compile(r"(?:(?:option|choice) )?\(?([a-z])(?:(?:\)[.:]?|[.:]| -)(?: ?(.+))?| \((.+)\))?")
_OPTION = re.compile(r"(?:^|\s)\(?([A-Za-z])[.):]\s")
_PRICE = re.compile(rf"\A[{CURRENCY_SIGNS}] ?([\d.,]+)\Z")
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_WORDS = re.compile(r"[^\W\d]{3,}(?: [^\W\d]+)*")
_SAME_IN_LATEX = re.compile(r"\s|\\left|\\right|(?<=\\)[dt](?=frac)")
_SYMBOL = re.compile(r"(?<![^\W\d])[^\W\d]{1,2}\b")  # a longer word is taken for a unit
_ASKS_FOR_PERCENT = re.compile(r"per ?cent|%", re.IGNORECASE)


@dataclass(frozen=True)
class Check:
    name: str
    tolerance: Fraction
    question: str
    same_math: Callable[[str, str], bool]  # compares two LaTeX expressions

    def accepts(self, answers: Sequence[str], given: str) -> bool:
        """Alternatives, as in "0.5 or 1/2", must each be right."""
        is_exact = comparisons.is_right("exact", self.tolerance, answers, given)
        if is_exact or self.name == "exact":
            return is_exact
        parts = unwrapped(given).split(OR)
        return self._is_among(answers, given) or (
            1 < len(parts) <= _MOST_ALTERNATIVES and all(self._is_among(answers, part) for part in parts)
        )

    def _is_among(self, answers: Sequence[str], given: str) -> bool:
        same = {
            "number": self._same_number,
            "fraction": self._same_number,
            "choice": self._same_choice,
            "json": _same_json,
            "math": self._same_math,
        }.get(self.name, _same_text)
        return bool(given.strip()) and any(same(truth, given) for truth in answers)

    def _same_number(self, truth: str, given: str) -> bool:
        true, found = read_amount(plain(truth)), read_amount(plain(given))
        if not (true and found) or len({true.currency, found.currency} - {""}) > 1:
            return False
        if true.is_percent != found.is_percent and not _ASKS_FOR_PERCENT.search(self.question):
            return False
        return comparisons.is_near(found.value, true.value, self.tolerance)

    def _same_choice(self, truth: str, given: str) -> bool:
        """Text after the letter must be that choice's. The text alone will do, if no other choice has it."""
        letter, given = comparisons.READERS["choice"](plain(truth)), _words(given.replace("**", ""))
        _, *marked = _OPTION.split(self.question)
        texts = {
            one.lower(): _words(text.strip().partition("\n")[0])
            for one, text in zip(marked[::2], marked[1::2], strict=True)
        }
        if found := _CHOICE.fullmatch(given):
            text = found[2] or found[3]
            return found[1] == letter and (not text or _words(text) == texts.get(letter))
        return [one for one, text in texts.items() if text == given] == [letter]

    def _same_math(self, truth: str, given: str) -> bool:
        """What needs no algebra is settled here, and so is what math-verify would forgive wrongly."""
        true, found = plain(truth), plain(given)
        if _SAME_IN_LATEX.sub("", true) == _SAME_IN_LATEX.sub("", found):
            return True
        if _WORDS.fullmatch(true):  # as products of symbols, "east" and "seat" are equal
            return _same_text(truth, given)
        if len(given) > max(_MOST_MATH_CHARACTERS, 2 * len(truth)):
            return False
        if not _SYMBOL.search(f"{true} {found.rpartition('=')[2]}") and self._same_number(truth, given):
            return True
        if _qualifiers(found) - _qualifiers(true):
            return False
        if _ASKS_FOR_PERCENT.search(self.question):
            truth, given = (re.sub(r"\\?%", "", unwrapped(one)) for one in (truth, given))
        elif ("%" in true) != ("%" in found):
            return False
        return self.same_math(unwrapped(truth), unwrapped(given))


def _qualifiers(text: str) -> set[str]:
    """An "or" between two values makes a list, and \\pi is a number."""
    text = re.sub(r"\\?pi\b|\u03c0|\\[A-Za-z]+| or (?![^\W\d]{2})", " ", text)
    return {word.lower() for word in QUALIFIERS.findall(text)}


def _words(text: str) -> str:
    return comparisons.READERS["text"](_PRICE.sub(r"\1", plain(text))) or ""


def _same_text(truth: str, given: str) -> bool:
    return _words(truth) == _words(given)


def _same_json(truth: str, given: str) -> bool:
    fenced = _FENCE.fullmatch(given.strip())
    texts = (given, unwrapped(fenced[1] if fenced else given))
    return any(comparisons.is_right("json", Fraction(0), [truth], text) for text in texts)
