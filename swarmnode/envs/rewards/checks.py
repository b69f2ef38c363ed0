"""The answer checks of every task: built-in, from a file, or written in Python without a scorer.

A check ignores markup that carries no meaning, and accepts only an answer that the reply asserts.
protocol/answers.md defines each check. Peers must agree on every verdict, so a change needs a new protocol.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from swarmnode.data.answers.answer_values import read_cased, read_choice, read_exact, read_json, read_text
from swarmnode.data.answers.final_answers import OR
from swarmnode.data.answers.languages import in_english, is_foreign, with_english_numbers, with_plain_signs
from swarmnode.data.answers.markup import plain, unwrapped
from swarmnode.data.answers.numbers import CURRENCY_SIGNS, read_number, read_ratio
from swarmnode.data.tool_calls import CALL, read_call
from swarmnode.envs.rewards.amounts import Amount, ends_an_equation, read_amount
from swarmnode.envs.rewards.math_check import same_math
from swarmnode.envs.rewards.wording import (
    QUALIFIERS,
    changes_next_number,
    compound_unit,
    is_asserted,
    unit_of,
    words_of,
)

_ROUNDING = Fraction(1, 10**6)  # a tolerance up to this only allows for rounding
_MIN_DECIMALS = 6
_DIGITS_OF_A_FLOAT = 15
_MAX_ALTERNATIVES = 8
_MAX_MATH_CHARACTERS = 256  # the limit on a given answer is max(this, 2 * the true answer's length)

_CHOICE = re.compile(r"(?:(?:option|choice) )?\(?([a-z])(?:(?:\)[.:]?|[.:]| -)(?: ?(.+))?| \((.+)\))?")
_OPTION = re.compile(r"(?:^|\s)\(?([A-Za-z])[.):]\s")
_CHOICE_AND_VALUE = re.compile(r"\(([A-E])\) ?(\S.*)")
_PRICE = re.compile(rf"([{CURRENCY_SIGNS}]) ?([\d.,]+)")
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_WORDS = re.compile(r"[^\W\d]{3,}(?: [^\W\d]+)*")
_SAME_IN_LATEX = re.compile(r"\s|\\left|\\right|(?<=\\)[dt](?=frac)")
_FACTOR = re.compile(
    r"[\d}] ?(?!is\b|in\b)[A-Za-z\u0370-\u03ff]{1,2}\b"
)  # as in "5 x"; a longer word is taken for a unit
_COMMAND_OR_PROSE = re.compile(
    r"\\(?:text\w*|mbox|math(?:rm|bf|it)) ?\{(?P<text>[^{}]*)\}"
    r"|\\(?:begin|end|operatorname)\{\w*\}|\\[A-Za-z]+"
    r"|(?P<bare>(?:[^\W\d_]{2,3} )*[^\W\d_]{4,}(?: [^\W\d_]{2,})*)"
)
_AROUND_A_FORMULA = re.compile(r"\$+|\\[\[\]()]|(?<![\w\\])[^\W\d_]{2,}:? ")
_NUMBER_IN_TEXT = re.compile(r"\\[dt]?frac\{\d+\}\{\d+\}|(?<![\d./])(?:\d+ ?/ ?\d+|\d*\.\d+)(?![\d/])")
_ASKS_FOR_PERCENT = re.compile(r"per ?cent|%", re.IGNORECASE)
_ASKS_FOR_LOWEST_TERMS = re.compile(
    r"\b(?:simplif(?:y|ied)|(?:lowest|simplest) (?:terms|form))\b", re.IGNORECASE
)
_ASKS_FOR_REWRITING = re.compile(
    r"\b(?:simplify|expand|factor(?:i[sz]e)?|evaluate|compute|calculate|rationali[sz]e|what is)\b",
    re.IGNORECASE,
)
_ASKS_FOR_LETTER_CASE = re.compile(
    r"\b(?:(?:upper|lower|title|camel|pascal|sentence)[ -]?cased?|(?:in|into|to|all|block) (?:capitals|caps)"
    r"|(?:capital|small) letters|capitali[sz]ed?(?! on)|(?:swap|invert|toggle|flip) (?:the )?case"
    r"|case[ -]sensitive)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Check:
    """One check on one question, as in `Check("number", "What is 8 + 9?").accepts(["17"], "**17**")`."""

    name: str
    question: str
    tolerance: Fraction = Fraction(0)  # the relative error that the number check allows

    def accepts(self, answers: Sequence[str], given: str) -> bool:
        """Whether `given` is one of `answers`. Alternatives, as in "0.5 or 1/2", must each be right.

        The math check raises Unscorable when it runs out of time.
        """
        if not given.strip():
            return False
        is_exact = read_exact(given) in map(read_exact, answers)
        if is_exact or self.name == "exact":
            return is_exact
        if self.name in ("number", "fraction", "choice", "math") and is_foreign(self.question):
            given, answers = with_plain_signs(given), list(map(with_plain_signs, answers))
        parts = unwrapped(given).split(OR)
        return self._is_among(answers, given) or (
            1 < len(parts) <= _MAX_ALTERNATIVES and all(self._is_among(answers, part) for part in parts)
        )

    def _is_among(self, answers: Sequence[str], given: str) -> bool:
        same = {
            "text": self._same_text,
            "any": self._same_text,
            "cased": self._same_text,
            "number": self._same_number,
            "fraction": self._same_number,
            "choice": self._same_choice,
            "json": _same_json,
            "math": self._same_math,
        }[self.name]
        return bool(given.strip()) and any(same(truth, given) for truth in answers)

    def _same_text(self, truth: str, given: str) -> bool:
        if truth.startswith(CALL) and given.strip().startswith(CALL):
            calls = [read_call(answer.strip().removeprefix(CALL)) for answer in (truth, given)]
            if truth.count(CALL) == given.count(CALL) == 1 and calls[0]:
                return calls[0] == calls[1]
        true, found = plain(truth), plain(given)
        prices = [_PRICE.fullmatch(answer) for answer in (true, found)]
        if len({price[1] for price in prices if price}) == 1:  # one currency, which either may leave out
            true, found = _without_currency(true), _without_currency(found)
        if read_text(true) != read_text(found):
            return False
        if self.name == "cased" or _ASKS_FOR_LETTER_CASE.search(self.question):
            return read_cased(true) == read_cased(found)
        return True

    def _same_number(self, truth: str, given: str) -> bool:
        true, found = self._amounts(truth, given)
        return bool(true and found and self._same_amount(true, found))

    def _amounts(self, truth: str, given: str) -> tuple[Amount | None, Amount | None]:
        context = f"{self.question} {truth}"  # a reply may use words of the question and the true answer

        true, found = plain(truth), plain(given)
        if len(found) <= _MAX_MATH_CHARACTERS and (is_foreign(self.question) or not (true + found).isascii()):
            true, found = in_english(true), in_english(with_english_numbers(found, true))
        return read_amount(true, context), read_amount(found, context)

    def _same_amount(self, true: Amount, found: Amount) -> bool:
        if len({true.currency, found.currency} - {""}) > 1 or len({true.unit, found.unit} - {""}) > 1:
            return False
        if true.is_percent != found.is_percent and not _ASKS_FOR_PERCENT.search(self.question):
            if max(abs(true.value), abs(found.value)) >= 100:  # 50% is 0.5, but nobody writes 4 as 400%
                return False
            true, found = (
                one._replace(value=one.value / 100) if one.is_percent else one for one in (true, found)
            )
        return _is_near(found.value, true.value, self.tolerance) and not self._is_in_wrong_form(true, found)

    def _is_in_wrong_form(self, true: Amount, found: Amount) -> bool:
        """Whether an equal value is in the wrong form, where the form is the task: 6/8 for "Simplify 6/8"."""
        if found.terms == true.terms:
            return False
        is_unreduced = found.terms is not None and math.gcd(*found.terms) > 1
        if is_unreduced and _ASKS_FOR_LOWEST_TERMS.search(self.question):
            return True
        for number in _NUMBER_IN_TEXT.findall(self.question):
            terms = read_ratio(number)
            value = Fraction(*terms) if terms else read_number(number)
            if value == abs(true.value) and terms != _unsigned(true.terms):
                return is_unreduced or terms == _unsigned(found.terms)
        return False

    def _same_choice(self, truth: str, given: str) -> bool:
        """Whether `given` names the right choice: by letter, by letter and text, or by its unique text."""
        letter, said = read_choice(plain(truth)), _choice_text(given.replace("**", ""))
        _, *marked = _OPTION.split(self.question)
        texts = {
            label.lower(): _choice_text(text.strip().partition("\n")[0])
            for label, text in zip(marked[::2], marked[1::2], strict=True)
        }
        if not texts and _ASKS_FOR_LETTER_CASE.search(self.question):  # the letter is no choice's label
            return self._same_text(truth, given)
        if found := _CHOICE.fullmatch(said):
            text = found[2] or found[3]
            return found[1] == letter and (not text or _choice_text(text) == texts.get(letter))
        return [label for label, text in texts.items() if text == said] == [letter]

    def _same_math(self, truth: str, given: str) -> bool:
        """Compares formulas. math-verify gets only the cases that need algebra and that it judges well."""
        true, found = plain(truth), plain(given)
        if _SAME_IN_LATEX.sub("", true) == _SAME_IN_LATEX.sub("", found):
            return True
        if choice := _CHOICE_AND_VALUE.fullmatch(true):  # as in "(C) 26", from a test of multiple choice
            is_named = read_choice(found) == choice[1].lower() and f"({choice[1]})" in self.question
            return is_named or self._same_math(
                choice[2], found.removeprefix(f"({choice[1]})").strip() or found
            )
        if len({compound_unit(true), compound_unit(found)} - {""}) > 1:
            return False
        if _WORDS.fullmatch(true):  # as products of symbols, "east" and "seat" are equal
            return self._same_text(truth, given)
        if len(given) > max(_MAX_MATH_CHARACTERS, 2 * len(truth)):
            return False
        true_amount, amount = self._amounts(truth, given)
        if true_amount and amount:
            is_same = self._same_amount(true_amount, amount)
            if is_same and "=" not in true and not _FACTOR.search(f"{truth}; {given.rpartition('=')[2]}"):
                return True
            # math-verify drops units and rounds to six decimals, so unequal amounts go on to it only when a
            # fraction is compared with a decimal.
            is_rounded = true_amount.value != amount.value and bool(true_amount.terms) != bool(amount.terms)
            if not (is_same or is_rounded):
                return False
        if not self._asserts_formula(truth, given):
            return False
        if _ASKS_FOR_PERCENT.search(self.question):
            truth, given = (re.sub(r"\\?%", "", unwrapped(answer)) for answer in (truth, given))
        elif ("%" in true) != ("%" in found):
            return False
        return same_math(unwrapped(truth), unwrapped(given))

    def _asserts_formula(self, truth: str, given: str) -> bool:
        """Checks what math-verify ignores: the words around a formula, and an equation's earlier sides."""
        true, found = plain(truth), plain(given)
        if _qualifiers(found) - _qualifiers(true):
            return False
        if len({read_number(side) for side in re.split(r"=|\\approx", found)} - {None}) > 1:
            return False
        if read_number(true) is not None and any(map(ends_an_equation, found.split("=")[:-1])):
            return False
        if _ASKS_FOR_REWRITING.search(self.question) and _is_copied(found, self.question):
            return False
        units = {unit_of(prose) for answer in (truth, given) for prose in _prose(answer)[-1:]} - {""}
        context = f"{self.question} {truth}"
        return len(units) < 2 and all(
            is_asserted("", prose, context) and not changes_next_number(prose) for prose in _prose(given)
        )


def _is_near(value: Fraction, truth: Fraction, tolerance: Fraction) -> bool:
    """Whether `value` is within the relative tolerance of `truth`.

    A tolerance that only allows for rounding never hides a written digit: 2500000.51 is not 2500000.50.
    """
    error = abs(value - truth)
    if error > tolerance * abs(truth):
        return False
    return tolerance > _ROUNDING or 2 * error * 10 ** _decimals(truth) < 1


def _decimals(truth: Fraction) -> int:
    """How many decimals must agree: all, but at least six. Only six for 1/3 or 0.30000000000000004."""
    places = _MIN_DECIMALS
    while truth and abs(truth) * 10**places < 10 ** (_DIGITS_OF_A_FLOAT - 1):
        if (truth * 10**places).denominator == 1:
            return places
        places += 1
    return _MIN_DECIMALS


def _unsigned(terms: tuple[int, int] | None) -> tuple[int, int] | None:
    return terms and (abs(terms[0]), terms[1])


def _qualifiers(text: str) -> set[str]:
    """The QUALIFIERS in a formula, except \\pi and an "or" between values, which only makes a list."""
    text = re.sub(r"\\?pi\b|\u03c0|\\[A-Za-z]+| or (?![^\W\d]{2})", " ", text)
    return {word.lower() for word in QUALIFIERS.findall(text)}


def _prose(latex: str) -> list[str]:
    """The runs of words in a formula. Up to three letters outside \\text{} are symbols, like xyz."""
    runs = (" ".join(words_of(text or bare)) for text, bare in _COMMAND_OR_PROSE.findall(unwrapped(latex)))
    return [run for run in runs if run not in ("", "or", "sqrt")]


def _is_copied(formula: str, question: str) -> bool:
    """Whether `formula` merely repeats a whole formula of the question."""
    copy = _SAME_IN_LATEX.sub("", formula)
    return any(
        _SAME_IN_LATEX.sub("", part).rstrip(".?") == copy for part in _AROUND_A_FORMULA.split(question)
    )


def _without_currency(text: str) -> str:
    return price[2] if (price := _PRICE.fullmatch(text)) else text


def _choice_text(text: str) -> str:
    return read_text(_without_currency(plain(text))) or ""


def _same_json(truth: str, given: str) -> bool:
    fenced = _FENCE.fullmatch(given.strip())
    texts = (given, unwrapped(fenced[1] if fenced else given))
    return (true := read_json(truth)) is not None and any(read_json(text) == true for text in texts)
