"""The SAPO paper's nine reasoning-gym tasks. We score them, as the library's scorers `eval` text."""

import contextlib
import decimal
import importlib.metadata
import io
from collections.abc import Callable
from functools import cache, partial
from typing import TypedDict, cast

from swarmnode.data.answers.markup import plain
from swarmnode.data.answers.numbers import read_ratio
from swarmnode.envs.dice import Dice
from swarmnode.envs.rewards import propositions
from swarmnode.envs.rewards.amounts import read_amount
from swarmnode.envs.task import GeneratedTask, check_number_or_text, check_text
from swarmnode.types import Question

# Another release may word a question differently, and peers compare hashes.
GYM_RELEASE = "0.1.25"


@cache
def is_installed() -> bool:
    try:
        return importlib.metadata.version("reasoning-gym") == GYM_RELEASE
    except importlib.metadata.PackageNotFoundError:
        return False


class _GymItem(TypedDict):
    question: str
    answer: str
    metadata: dict[str, list[str]]  # only "premises" is read


def _item(name: str, dice: Dice) -> _GymItem:
    import reasoning_gym

    # The task bf prints, and decimal_arithmetic changes the decimal context. Only item 0 is used, because the
    # items of seed s + 1 repeat the later items of seed s.
    with contextlib.redirect_stdout(io.StringIO()), decimal.localcontext(decimal.Context()):
        return cast(_GymItem, reasoning_gym.create_dataset(name, size=1, seed=dice.seed())[0])


def _generate(name: str, dice: Dice, _level: int) -> tuple[str, str]:
    item = _item(name, dice)
    return item["question"].strip(), item["answer"]


def _generate_logic(dice: Dice, _level: int) -> tuple[str, str]:
    while True:
        item = _item("propositional_logic", dice)
        if conclusion := propositions.find_conclusion(item["metadata"]["premises"]):
            return f"{item['question']} {propositions.RULE}", conclusion


def _same_terms(question: Question, given: str) -> float:
    """Only the simplified fraction is right, and not an equal fraction or decimal."""
    found, terms = read_amount(plain(given), question.text), read_ratio(question.answer)
    return float(found is not None and not found.is_percent and (found.terms or (found.value, 1)) == terms)


_CHECKS: dict[str, Callable[[Question, str], float]] = {
    "base_conversion": check_text,  # in base 16, 1e3 is not 1000
    "basic_arithmetic": check_number_or_text,
    "arc_1d": check_text,
    "bf": check_text,
    "fraction_simplification": _same_terms,
    "decimal_arithmetic": check_number_or_text,
    "calendar_arithmetic": check_number_or_text,
    "binary_matrix": check_text,
}

GYM_TASKS = {
    name: GeneratedTask(name, 1, (1,), partial(_generate, name), check) for name, check in _CHECKS.items()
} | {
    "propositional_logic": GeneratedTask("propositional_logic", 1, (1,), _generate_logic, propositions.check)
}
