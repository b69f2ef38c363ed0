"""Skills, and the rule by which one node may teach a skill to another. Teacher and learner both apply it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PlainSerializer

_NAME = re.compile(r"([^:]+):(0|[1-9][0-9]*)")
_MIN_LEAD = 0.25  # in success rate; a smaller lead may be luck
_MIN_RATIO = 3


class Skill(NamedTuple):
    """A task and a level. Nodes measure their success rate for each. Messages and files name it `story:3`."""

    task: str
    level: int

    def __str__(self) -> str:
        return f"{self.task}:{self.level}"


def parse_skill(name: object) -> Skill:
    if not (match := _NAME.fullmatch(str(name))):
        raise ValueError(f"{name!r} is not a task and a level, like story:3")
    return Skill(match[1], int(match[2]))


NamedSkill = Annotated[Skill, BeforeValidator(parse_skill), PlainSerializer(str)]  # pydantic writes its name
SuccessRates = dict[NamedSkill, float]


def rates_to_wire(rates: SuccessRates) -> dict[str, float]:
    return {str(skill): rate for skill, rate in rates.items()}


def rates_from_wire(named: Mapping[str, float]) -> SuccessRates:
    """A peer can send any names. Those that are not skills match no question, so they are left out."""
    rates = {}
    for name, rate in named.items():
        with suppress(ValueError):
            rates[parse_skill(name)] = rate
    return rates


def is_failing(rate: float) -> bool:
    """Whether another node could lead a node that has this success rate."""
    return rate <= 1 - _MIN_LEAD


def leads(rate: float, other: float) -> bool:
    """Whether a node with success rate `rate` is clearly better than one with `other`.

    Middling rates are the noisiest, and among equal nodes one is always far ahead by luck. So a node
    that is still failing must also succeed three times as often.
    """
    return rate - other >= _MIN_LEAD and (not is_failing(rate) or rate >= _MIN_RATIO * other)
