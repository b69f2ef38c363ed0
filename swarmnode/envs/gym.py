"""The nine reasoning-gym tasks of the SAPO paper. The library only generates: its scorers evaluate text."""

import contextlib
import decimal
import importlib.metadata
import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from swarmnode.data.numbers import read_number, read_ratio, trimmed
from swarmnode.envs.dice import Dice
from swarmnode.envs.rewards import propositions
from swarmnode.envs.task import GeneratedTask, same_words
from swarmnode.types import Question

# Another release may word a question differently, and peers compare hashes.
GYM_RELEASE = "0.1.25"


@cache
def is_installed() -> bool:
    try:
        return importlib.metadata.version("reasoning-gym") == GYM_RELEASE
    except importlib.metadata.PackageNotFoundError:
        return False


def _item(name: str, dice: Dice) -> dict[str, Any]:
    import reasoning_gym

    # bf prints, and decimal_arithmetic changes the context. Index 0, since seed s+1 repeats seed s's items.
    with contextlib.redirect_stdout(io.StringIO()), decimal.localcontext(decimal.Context()):
        return dict(reasoning_gym.create_dataset(name, size=1, seed=dice.seed())[0])


def _generate(name: str, dice: Dice, _level: int) -> tuple[str, str]:
    item = _item(name, dice)
    return item["question"].strip(), item["answer"]


def _generate_logic(dice: Dice, _level: int) -> tuple[str, str]:
    while True:
        item = _item("propositional_logic", dice)
        if conclusion := propositions.a_conclusion(item["metadata"]["premises"]):
            return f"{item['question']} {propositions.RULE}", conclusion


def _same_number(question: Question, given: str) -> float:
    truth = read_number(question.answer)
    return same_words(question, given) if truth is None else float(read_number(given) == truth)


def _same_terms(question: Question, given: str) -> float:
    """An equal fraction that is not simplified is wrong."""
    terms = read_ratio(given)
    return float(terms is not None and terms == read_ratio(question.answer))


def _same_cells(question: Question, given: str) -> float:
    return float(trimmed(given).split() == question.answer.split())


_CHECKS: dict[str, Callable[[Question, str], float]] = {
    "base_conversion": same_words,
    "basic_arithmetic": _same_number,
    "arc_1d": _same_cells,
    "bf": same_words,
    "fraction_simplification": _same_terms,
    "decimal_arithmetic": _same_number,
    "calendar_arithmetic": _same_number,
    "binary_matrix": _same_cells,
}

GYM_TASKS = {
    name: GeneratedTask(name, 1, (1,), partial(_generate, name), check) for name, check in _CHECKS.items()
} | {
    "propositional_logic": GeneratedTask("propositional_logic", 1, (1,), _generate_logic, propositions.check)
}
