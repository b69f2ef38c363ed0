"""Scoring a conclusion from premises by truth table.

A formula's value is a 16-bit mask of the assignments of P, Q, R and S under which it holds, so no
answer can make scoring slow. A conclusion must need two premises: otherwise one weak formula, or a
copy of any premise, would answer nearly every question.
"""

import re
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations
from operator import and_, or_

from swarmnode.data.answers.markup import plain
from swarmnode.types import Question

RULE = "Give one formula that follows from the premises together, but from no single one of them."

_ALL = 0xFFFF
_VARIABLES = {"P": 0xAAAA, "Q": 0xCCCC, "R": 0xF0F0, "S": 0xFF00}
_MAX_SYMBOLS = 100
_OPERATORS_LOOSEST_FIRST: tuple[tuple[str, Callable[[int, int], int]], ...] = (
    ("\N{LEFT RIGHT ARROW}", lambda a, b: _ALL ^ a ^ b),
    ("\N{RIGHTWARDS ARROW}", lambda a, b: (_ALL ^ a) | b),
    ("\N{LOGICAL OR}", or_),
    ("\N{LOGICAL AND}", and_),
)
_PREMISE = re.compile(r"^\.?\d+\. (.+)$", re.MULTILINE)


def check(question: Question, given: str) -> float:
    conclusion = truth_table(plain(given))
    return float(
        conclusion is not None and _needs_two_premises(_tables(_PREMISE.findall(question.text)), conclusion)
    )


def find_conclusion(premises: Sequence[str]) -> str | None:
    """A conclusion that needs several premises. None if they are contradictory, or one implies the rest."""
    tables = _tables(premises)
    if not reduce(and_, tables):
        return None
    for count in range(2, len(premises) + 1):
        for chosen in combinations(premises, count):
            if _needs_two_premises(tables, reduce(and_, _tables(chosen))):
                return " \N{LOGICAL AND} ".join(chosen)
    return None


def truth_table(formula: str) -> int | None:
    """The formula's mask of true assignments, or None if it does not parse."""
    symbols = list("".join(formula.split()))[::-1]
    if len(symbols) > _MAX_SYMBOLS:
        return None
    try:
        table = _expression(symbols, 0)
    except LookupError:
        return None
    return None if symbols else table


def _tables(premises: Sequence[str]) -> list[int]:
    return [truth_table(premise) or 0 for premise in premises]


def _needs_two_premises(premises: Sequence[int], conclusion: int) -> bool:
    """Whether `conclusion` follows from all the premises together, but from no single premise."""
    return not reduce(and_, premises) & ~conclusion and all(premise & ~conclusion for premise in premises)


def _expression(symbols: list[str], rank: int) -> int:
    if rank == len(_OPERATORS_LOOSEST_FIRST):
        return _operand(symbols)
    sign, combine = _OPERATORS_LOOSEST_FIRST[rank]
    left = _expression(symbols, rank + 1)
    if symbols[-1:] != [sign]:
        return left
    symbols.pop()
    return combine(left, _expression(symbols, rank))


def _operand(symbols: list[str]) -> int:
    symbol = symbols.pop()
    if symbol == "\N{NOT SIGN}":
        return _ALL ^ _operand(symbols)
    if symbol != "(":
        return _VARIABLES[symbol]
    inner = _expression(symbols, 0)
    if symbols.pop() != ")":
        raise LookupError
    return inner
