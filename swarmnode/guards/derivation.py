"""Traces where each number of a solution comes from, and which of its steps the answer rests on."""

import re
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from swarmnode.guards.repetition import RecentLessons
from swarmnode.guards.sums import NUMBER, Sum, find_sums, value_of
from swarmnode.types import Question

# A sum may use these numbers even if its question does not state them: small counts and common unit sizes.
_CONSTANTS = frozenset([*range(13), 14, 16, 24, 30, 31, 52, 60, 100, 365, 1000, 0.1, 0.25, 0.5, 0.75])
_ALWAYS_KNOWN = (1.0, 100.0)
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBER_WORDS = {
    **{word: number for number, word in enumerate(f"{_COUNTS} sixteen seventeen eighteen nineteen".split())},
    **{word: 10 * number for number, word in enumerate(_TENS.split(), 2)},
    "half": 2,
    "twice": 2,
    "double": 2,
    "third": 3,
    "triple": 3,
    "quarter": 4,
    "dozen": 12,
}
_MOST_NEW_OPERANDS = 3  # in one sum; more could spell out a long number digit by digit
_RECENT_RESULTS = 8  # how many recent results an unwritten step may use
_MOST_STATED = 64  # how many of the question's numbers an unwritten step may use
_ASSIGNMENT = re.compile(r"\b[a-z] = ([0-9]++)(?! ?[-+*/=] ?[0-9]|\.[0-9])")


@dataclass
class SolutionStep:
    """One sentence of a solution."""

    text: str
    sums: list[Sum] = field(default_factory=list)  # true sums whose numbers have a source
    unsound: list[Sum] = field(default_factory=list)  # false sums, and sums of numbers with no source
    numbers: set[float] = field(default_factory=set)  # the numbers in its text that have a source
    # Numbers that follow from two earlier numbers by an unwritten step, each mapped to those two numbers.
    implied: dict[float, set[float]] = field(default_factory=dict)
    is_needed: bool = True


def numbers_in(text: str) -> list[float]:
    return [value_of(number) for number in re.findall(NUMBER, text)]


def trace(sentences: Iterable[str], question: Question, recent: RecentLessons) -> list[SolutionStep]:
    """Splits a solution into steps.

    If a recomputed sum gives the answer, only steps leading to it are needed.
    """
    reader = _Reader(question, recent)
    steps = [reader.read(sentence) for sentence in sentences]
    results = {one.result for step in steps for one in step.sums if one.operands}
    if len(reader.answers) == 1 and reader.answers[0] in results:
        _drop_idle_sums(steps, set(reader.stated), reader.answers[0], recent)
        _keep_what_leads_to(reader.answers[0], steps)
    return steps


class _Reader:
    """Reads a solution's sentences in order, and collects the numbers that have a source."""

    def __init__(self, question: Question, recent: RecentLessons) -> None:
        words = re.findall(r"[a-z]+", question.text.casefold())
        spelled = [float(_NUMBER_WORDS[word]) for word in words if word in _NUMBER_WORDS]
        self.stated, self.answers = numbers_in(question.text) + spelled, numbers_in(question.answer)
        self._known, self._found = {*self.stated, *_ALWAYS_KNOWN}, list[float]()
        self._quotable = {found[0] for found in _ASSIGNMENT.finditer(question.text)}
        self._recent = recent

    def read(self, sentence: str) -> SolutionStep:
        step = SolutionStep(sentence)
        for one in find_sums(sentence):
            if one.is_true and self._accepts(one, step):
                step.sums.append(one)
                step.numbers.update(one.operands)
                self._add(one.result)
            else:
                step.unsound.append(one)
        # A chain of assignments begins by quoting one from the question, such as "a = 12".
        for quoted in _ASSIGNMENT.finditer(sentence):
            if quoted[0] in self._quotable:
                self._quotable.remove(quoted[0])
                insort(step.sums, Sum(*quoted.span(), True, (), value_of(quoted[1]), quoted[0]))
        for number in numbers_in(sentence):
            if number in step.numbers:
                continue
            # Many small numbers follow from the question's by chance, so a number that recurs is not taken
            # for a result.
            is_counting = number - 1 in self._known
            if number not in self._known and (is_counting or not self._recent.recurs("number", str(number))):
                self._imply(number, step)
            if number in self._known or number in self.answers:
                step.numbers.add(number)
        return step

    def _accepts(self, one: Sum, step: SolutionStep) -> bool:
        """Whether a true sum is about this question."""
        new = [number for number in one.operands if number not in self._known]
        if len(new) > _MOST_NEW_OPERANDS:
            return False
        if len(new) == len(one.operands) and self._recent.recurs("unrelated sum", one.plain):
            return False
        return all(self._imply(number, step) or number in _CONSTANTS for number in dict.fromkeys(new))

    def _imply(self, number: float, step: SolutionStep) -> bool:
        """Whether `number` follows from two known numbers. If so, it counts as known from now on."""
        pool = {*self.stated[-_MOST_STATED:], *_ALWAYS_KNOWN, *self._found[-_RECENT_RESULTS:]}
        if sources := _sources(number, pool):
            step.implied[number] = sources
            self._add(number)
        return bool(sources)

    def _add(self, number: float) -> None:
        self._known.add(number)
        self._found.append(number)


def _sources(number: float, pool: set[float]) -> set[float]:
    """The numbers in the pool that give this number by one addition, subtraction, product or quotient."""
    sources: set[float] = set()
    for one in pool - {0.0} if number else ():
        for other in (number - one, number + one, one - number, number / one, number * one, one / number):
            if round(other, 9) in pool:
                sources |= {one, round(other, 9)}
    return sources


def _drop_idle_sums(
    steps: Sequence[SolutionStep], stated: set[float], answer: float, recent: RecentLessons
) -> None:
    """Drops sums that add nothing.

    One with an already known result may be a stock "2 + 2 = 4" that fits by luck.
    """
    results: set[float] = set()
    for step in steps:
        useful = []
        for one in step.sums:
            recurs = (
                bool(one.operands) and recent.recurs("sum", one.plain) and results.isdisjoint(one.operands)
            )
            is_known = one.result in results or (one.result in stated and one.result != answer)
            changes_nothing = one.result in one.operands and not set(one.operands) <= stated | results
            if is_known and (recurs or changes_nothing):
                step.unsound.append(one)
            else:
                useful.append(one)
        step.sums = useful
        results.update(one.result for one in useful)


def _keep_what_leads_to(answer: float, steps: Sequence[SolutionStep]) -> None:
    """Keeps the steps that the answer needs.

    Working backwards, each number comes from the last step giving it.
    """
    uses = Counter([answer])
    for step in reversed(steps):
        results: set[float] = set()
        for one in reversed(step.sums):
            if uses[one.result] > 0:
                results.add(one.result)
                uses[one.result] -= 1
                uses.update(one.operands)
        step.unsound += [one for one in step.sums if one.result not in results]
        step.sums = [one for one in step.sums if one.result in results]
        for number in reversed(step.implied):
            if uses.pop(number, 0):
                results.add(number)
                uses.update(step.implied[number])
        step.is_needed = bool(results)
