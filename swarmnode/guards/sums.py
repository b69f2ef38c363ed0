"""Finds the sums that a text states, such as "3 eggs + 4 eggs = 7", and recomputes them.

The text is a stranger's, so it is read in linear time and never run.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise, product
from typing import NamedTuple

NUMBER = r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,6}(?![0-9])|[0-9]++)(?:\.[0-9]++)?|(?<![\w.])\.[0-9]++"
_MOST_TOKENS = 80  # on one side of an equals sign
_SYMBOLS = {
    **dict.fromkeys(("+", "plus"), "+"),
    **dict.fromkeys(("-", "\N{MINUS SIGN}", "\N{EN DASH}", "minus"), "-"),
    **dict.fromkeys(("*", "x", "X", "\N{MULTIPLICATION SIGN}", "\\times", "\\cdot", "times"), "*"),
    **dict.fromkeys(("/", "\N{DIVISION SIGN}", "\\div", "divided by"), "/"),
    **dict.fromkeys(("=", "equals"), "="),
    "^": "**",
}
_OPERATIONS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_SYMBOL = "|".join(
    rf"(?<![^\W\d]){one}(?![^\W\d])" if one[0].isalpha() else re.escape(one) for one in _SYMBOLS
)
_FRACTION = r"\\[dt]?frac\{(?P<above>[0-9]+)\}\{(?P<below>[0-9]+)\}"
_VALUE = rf"(?:\\[dt]?frac\{{[0-9]++\}}\{{[0-9]++\}}|(?:{NUMBER})(?:\\?%)?)"
_CURRENCY = r"(?:\\?[$\u20ac\u00a3] ?)?"
# GSM8K notes each use of a calculator, as in "48/2 = <<48/2=24>>24".
_NOTE = r"<<[^<>]{1,200}+>>"
_UNITS = rf"(?: ?\\text\{{[a-zA-Z /]{{1,40}}+\}}|(?:[ /]?(?!{_SYMBOL})[^\W\d]++){{0,4}}+)"
_OPERAND = rf"(?:\( ?){{0,8}}+-?{_CURRENCY}(?:{_NOTE})?{_VALUE}"
_CLOSING = r"(?: ?\)){0,8}+"
_FORMULA = re.compile(
    rf"{_OPERAND}(?:(?:{_UNITS}{_CLOSING} ?(?:{_SYMBOL}) ?|{_CLOSING}(?=\()){_OPERAND})*+{_CLOSING}"
)
_TOKEN = re.compile(
    rf"{_NOTE}|\\text\{{[^{{}}]*\}}|{_FRACTION}|(?P<number>{NUMBER})(?P<percent>\\?%)?"
    rf"|/[^\W\d]+|(?P<symbol>{_SYMBOL}|[()])"
)
# The label before a sum, such as "b = " or "3 * x = ".
_LABEL = re.compile(r"(?<![\w.])(?:(?:[0-9]+ ?\* ?)?[a-z]|[a-z] ?[-+] ?[0-9]+) ?= ?$")
_LONGEST_LABEL = 24


class Sum(NamedTuple):
    start: int
    end: int
    is_true: bool
    operands: tuple[float, ...]  # without their signs, like the result
    result: float
    plain: str  # with single spaces, and without units or needless brackets


class _Side(NamedTuple):
    """One side of an equals sign."""

    start: int
    end: int
    readings: tuple[float, ...]  # 20% may mean 0.2 or 20
    numbers: tuple[float, ...]
    plain: str


def value_of(number: str) -> float:
    return float(number.replace(",", ""))


def find_sums(text: str) -> list[Sum]:
    found = [one for formula in _FORMULA.finditer(text) for one in _sums(text, *formula.span())]
    for note in re.finditer(_NOTE, text):
        if _FORMULA.fullmatch(text, note.start() + 2, note.end() - 2):
            inner = _sums(text, note.start() + 2, note.end() - 2)
            found += [one._replace(start=note.start(), end=note.end()) for one in inner]
        else:
            found.append(Sum(*note.span(), False, (), math.nan, ""))
    return sorted(found)


def _sums(text: str, start: int, end: int) -> Iterator[Sum]:
    """Yields each chain of equal sides as a true sum, and each wrong calculation as a false sum."""
    tokens = (token for token in _TOKEN.finditer(text, start, end) if token.lastgroup)
    parts = groupby(tokens, lambda token: _SYMBOLS.get(token[0]) == "=")
    sides = [_side(list(part)) for is_equals, part in parts if not is_equals]
    runs = [sides[:1]]
    for left, right in pairwise(sides):
        if _agree(left, right):
            runs[-1].append(right)
            continue
        # After an operator the formula is the tail of some algebra, such as "x + 3 + 4 = 10".
        is_tail = left is sides[0] and text[max(start - 2, 0) : start].strip().endswith(tuple("+-*/"))
        if len(runs[-1]) == 1 and len(left.numbers) > 1 and left.readings and not is_tail:
            yield Sum(left.start, right.end, False, (), math.nan, "")
        runs.append([right])
    for run in runs:
        operands = tuple(number for side in run if len(side.numbers) > 1 for number in side.numbers)
        if len(run) > 1 and operands:
            bare = [side.numbers[0] for side in run if len(side.numbers) == 1]
            result = bare[-1] if bare else round(abs(run[-1].readings[0]), 9)
            label = _LABEL.search(text, max(run[0].start - _LONGEST_LABEL, 0), run[0].start)
            names = [label[0].rstrip("= ")] if label else []
            plain = " = ".join(names + [side.plain for side in run])
            operands += tuple(map(value_of, re.findall(NUMBER, label[0]) if label else ()))
            yield Sum(label.start() if label else run[0].start, run[-1].end, True, operands, result, plain)


def _agree(left: _Side, right: _Side) -> bool:
    """Whether two sides are equal. A result may be rounded to as many decimal places as it shows."""
    is_result = len(right.numbers) == 1
    slack = 0.999 * 0.1 ** len(right.plain.rstrip("%").partition(".")[2]) if is_result else 0.0
    if right.plain.endswith("%") and is_result:
        slack /= 100
    return any(math.isclose(*pair, abs_tol=slack) for pair in product(left.readings, right.readings))


def _side(tokens: list[re.Match[str]]) -> _Side:
    """Parses one side of an equation. Its `readings` are empty if it cannot be computed."""
    unreadable = _Side(tokens[0].start(), tokens[-1].end(), (), (), "")
    if len(tokens) > _MOST_TOKENS:
        return unreadable
    opened = sum((token[0] == "(") - (token[0] == ")") for token in tokens)
    while opened > 0 and tokens[0][0] == "(":
        tokens, opened = tokens[1:], opened - 1
    while opened < 0 and tokens[-1][0] == ")":
        tokens, opened = tokens[:-1], opened + 1
    numbers: list[float] = []
    percents: list[bool] = []

    def name(number: str, is_percent: bool = False) -> str:
        numbers.append(value_of(number))
        percents.append(is_percent)
        return f"n{len(numbers) - 1}"

    source = ""
    for token in tokens:
        if token["above"]:
            source += f"({name(token['above'])} / {name(token['below'])})"
        elif token["number"]:
            source += name(token["number"], bool(token["percent"]))
        else:
            source += _SYMBOLS.get(token[0], token[0])
    try:
        tree = ast.parse(re.sub(r"(?<=[\d)])\(", "*(", source), mode="eval").body
        shares = [
            number / 100 if percent else number for number, percent in zip(numbers, percents, strict=True)
        ]
        readings = (_evaluate(tree, shares), _evaluate(tree, numbers))
        spellings = [
            f"{round(number, 6):.15g}{'%' if percent else ''}"
            for number, percent in zip(numbers, percents, strict=True)
        ]
    except (SyntaxError, ArithmeticError, ValueError, LookupError):
        return unreadable
    if not all(map(math.isfinite, readings)):
        return unreadable
    plain = re.sub(r"n(\d+)", lambda found: spellings[int(found[1])], ast.unparse(tree)).replace("**", "^")
    return _Side(tokens[0].start(), tokens[-1].end(), readings, tuple(numbers), plain)


def _evaluate(node: ast.expr, numbers: list[float]) -> float:
    """Raises ValueError or LookupError for anything but arithmetic."""
    match node:
        case ast.Name(id=name):
            return numbers[int(name[1:])]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand, numbers)
        case ast.BinOp(left=left, op=operation, right=right):
            return _OPERATIONS[type(operation)](_evaluate(left, numbers), _evaluate(right, numbers))
    raise ValueError("it is not arithmetic")
