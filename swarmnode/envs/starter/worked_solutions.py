"""Step-by-step solutions of the starter tasks, for scripted teachers. Each is worked out from the text."""

import re
from collections.abc import Callable, Iterator
from operator import add, mul, sub

from swarmnode.envs.starter.words import MONTHS
from swarmnode.types import Question

_OPERATIONS = {"+": add, "-": sub, "*": mul}
_LOWER = ("shorter", "younger", "slower", "poorer", "shortest", "youngest", "slowest", "poorest")


def worked_solution(question: Question) -> str:
    """The steps that solve a starter question; the last ends with the answer. Other tasks get ""."""
    solver = _SOLVERS.get(question.task)
    return "".join(f"{step}. " for step in solver(question)) if solver else ""


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"-?\d+", text)))


def _step(left: int, sign: str, right: int) -> str:
    return f"{left} {sign} {right} = {_OPERATIONS[sign](left, right)}"


def _arithmetic(question: Question) -> Iterator[str]:
    text = question.text
    # In order of precedence: brackets, products, then sums and differences.
    patterns = (r"\((\d+) (\+) (\d+)\)", r"(\d+) (\*) (\d+)", r"(\d+) ([-+]) (\d+)")
    while matches := [match for pattern in patterns if (match := re.search(pattern, text))]:
        found = matches[0]
        left, sign, right = int(found[1]), found[2], int(found[3])
        yield _step(left, sign, right)
        text = text.replace(found[0], str(_OPERATIONS[sign](left, right)), 1)


def _equation(question: Question) -> Iterator[str]:
    name, numbers = question.text[-2], _numbers(question.text)
    if question.level <= 2:
        yield f"{name} = {_step(max(numbers), '-', min(numbers))}"
    elif question.level == 3:
        a, b, total = numbers
        yield f"{a} * {name} = {_step(total, '-', b)}"
        yield f"{name} = {total - b} / {a} = {(total - b) // a}"
    elif question.level == 4:
        a, b, c, total = numbers
        yield _step(total, "+", c)
        yield f"{name} + {b} = {total + c} / {a} = {(total + c) // a}"
        yield f"{name} = {_step((total + c) // a, '-', b)}"
    else:
        left, b, c, a, rest = numbers
        yield _step(c, "*", a)
        yield f"{left - c} * {name} = {c * a} + {rest} - {b} = {c * a + rest - b}"
        yield f"{name} = {c * a + rest - b} / {left - c} = {(c * a + rest - b) // (left - c)}"


def _sequence(question: Question) -> Iterator[str]:
    terms = _numbers(question.text)
    gap = terms[-1] - terms[-2]
    if question.level == 4:  # two interleaved sequences
        yield _step(terms[-2], "-", terms[-4])
        yield _step(terms[-2], "+", terms[-2] - terms[-4])
    elif question.level == 5:
        extra = gap - terms[-3]
        yield f"{terms[-1]} - {terms[-2]} - {terms[-3]} = {extra}"
        yield f"{terms[-1]} + {terms[-2]} + {extra} = {terms[-1] + terms[-2] + extra}"
    else:
        yield _step(terms[-1], "-", terms[-2])
        if growth := gap - (terms[-2] - terms[-3]):
            yield _step(terms[-2], "-", terms[-3])
            yield _step(gap, "+", growth)
        yield _step(terms[-1], "+", gap + growth)


def _rank(text: str) -> int:
    """The rank that a question asks for, from 0: "the second largest" gives 1."""
    ordinals = ("second", "third", "fourth", "fifth", "sixth")
    return next((place for place, word in enumerate(ordinals, 1) if f"the {word} " in text), 0)


def _ranking(question: Question) -> Iterator[str]:
    largest = "largest" in question.text
    ordered = sorted(_numbers(question.text), reverse=largest)[: _rank(question.text) + 1]
    yield f"{'Largest' if largest else 'Smallest'}: {', '.join(map(str, ordered))}"


def _story(question: Question) -> Iterator[str]:
    held = _numbers(question.text)[0]
    for verb, amount in re.findall(r"(loses|finds) (\d+)", question.text):
        sign = "-" if verb == "loses" else "+"
        yield _step(held, sign, int(amount))
        held = _OPERATIONS[sign](held, int(amount))


def _variables(question: Question) -> Iterator[str]:
    lines = {
        name: (source, added)
        for name, source, added in re.findall(r"(\w) = (\w+)(?: \+ (\d))?", question.text)
    }
    chain = [question.text[-2]]
    while not lines[chain[-1]][0].isdigit():
        chain.append(lines[chain[-1]][0])
    value = int(lines[chain[-1]][0])
    yield f"{chain[-1]} = {value}"
    for name in reversed(chain[:-1]):
        added = int(lines[name][1] or 0)
        yield f"{name} = {_step(value, '+', added) if added else value}"
        value += added


def _ordering(question: Question) -> Iterator[str]:
    from_bottom = question.text.endswith(tuple(f"{word}?" for word in _LOWER))
    facts = re.findall(r"(\w+) is (\w+) than (\w+)", question.text)
    after = dict(
        (one, other) if (word in _LOWER) == from_bottom else (other, one) for one, word, other in facts
    )
    order = list(after.keys() - after.values())
    for _ in range(_rank(question.text)):
        order.append(after[order[-1]])
    yield f"{question.text.split()[-1].rstrip('?').capitalize()}: {', '.join(order)}"


def _swaps(question: Question) -> Iterator[str]:
    thing = question.text.split()[-2]
    (holder,) = re.findall(rf"(\w+) has the {thing}\.", question.text)
    yield f"{thing}: {holder}"
    for one, other in re.findall(r"(\w+) and (\w+) swap", question.text):
        holder = {one: other, other: one}.get(holder, holder)
        yield f"{one} and {other}: {holder}"


def _counting(question: Question) -> Iterator[str]:
    words, target = question.text.rpartition(": ")[2].rstrip("?").split(", "), question.text.split('"')[1:2]
    counted = [word for word in words if not target or [word] == target]
    yield ", ".join(f"{word} {number}" for number, word in enumerate(counted, 1))


def _calendar(question: Question) -> Iterator[str]:
    month = next(place for place, name in enumerate(MONTHS) if f"for {name}." in question.text)
    for distance, direction in re.findall(r"moved (\w+) months? (\w+)", question.text):
        count, sign = 1 if distance == "one" else int(distance), "+" if direction == "later" else "-"
        before, month = month, _OPERATIONS[sign](month, count) % 12
        yield f"{MONTHS[before]} {sign} {count} = {MONTHS[month]}"


_SOLVERS: dict[str, Callable[[Question], Iterator[str]]] = {
    solver.__name__.lstrip("_"): solver
    for solver in (
        _arithmetic,
        _equation,
        _sequence,
        _ranking,
        _story,
        _variables,
        _ordering,
        _swaps,
        _counting,
        _calendar,
    )
}
