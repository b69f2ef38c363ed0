"""Starter tasks about following facts. Each takes dice and a level, and returns a question and its answer."""

from itertools import pairwise

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter.words import MONTHS, NAMES, THINGS

_SCALES = (
    ("taller", "shorter", "tallest", "shortest"),
    ("older", "younger", "oldest", "youngest"),
    ("faster", "slower", "fastest", "slowest"),
    ("richer", "poorer", "richest", "poorest"),
)


def variables(dice: Dice, level: int) -> tuple[str, int]:
    """Two or more chains of assignments, of which the question follows one."""
    chains, links = ((2, 1), (3, 2), (2, 2), (3, 3), (3, 5))[level - 1]
    names = dice.shuffled("abcdefghjkmnpqrstuvwxyz")
    lines, ends = [], []
    for _ in range(chains):
        name, value = names.pop(), dice.between(1, 50)
        lines.append(f"{name} = {value}")
        for _ in range(links):
            source, name = name, names.pop()
            added = dice.between(1, 9) if level >= 3 else 0
            lines.append(f"{name} = {source} + {added}" if added else f"{name} = {source}")
            value += added
        ends.append((name, value))
    name, value = dice.choice(ends)
    return f"Let {', '.join(dice.shuffled(lines) if level >= 2 else lines)}. What is {name}?", value


def ordering(dice: Dice, level: int) -> tuple[str, str]:
    people = dice.sample(NAMES, (3, 4, 5, 7, 10)[level - 1])
    more, less, most, least = dice.choice(_SCALES)
    facts = [
        f"{low} is {less} than {high}." if level >= 2 and dice.below(2) else f"{high} is {more} than {low}."
        for high, low in pairwise(people)
    ]
    rank = 0 if level <= 2 else dice.between(1, level - 2)
    extreme, ranked = dice.choice(((most, people), (least, people[::-1])))
    ordinal = ("", "second ", "third ", "fourth ")[rank]
    return f"{' '.join(dice.shuffled(facts))} Who is the {ordinal}{extreme}?", ranked[rank]


def swaps(dice: Dice, level: int) -> tuple[str, str]:
    count, trades = ((3, 1), (3, 2), (4, 3), (6, 6), (8, 10))[level - 1]
    people = dice.sample(NAMES, count)
    holding = dict(zip(people, dice.sample(THINGS, count), strict=True))
    lines = [f"{person} has the {thing}." for person, thing in holding.items()]
    for _ in range(trades):
        one, other = dice.sample(people, 2)
        holding[one], holding[other] = holding[other], holding[one]
        lines.append(f"Then {one} and {other} swap.")
    person = dice.choice(people)
    return f"{' '.join(lines)} Who has the {holding[person]} now?", person


def counting(dice: Dice, level: int) -> tuple[str, int]:
    if level == 1:
        words = dice.sample(THINGS, dice.between(2, 10))
        return f"How many words are in this list: {', '.join(words)}?", len(words)
    target, *decoys = dice.sample(THINGS, level + 1)
    count = dice.between(1, (9, 10, 14, 20)[level - 2])
    noise = [dice.choice(decoys) for _ in range(dice.between(level - 1, level * level))]
    listed = ", ".join(dice.shuffled([target] * count + noise))
    return f'How many times is "{target}" in this list: {listed}?', count


def calendar(dice: Dice, level: int) -> tuple[str, str]:
    name, month = dice.choice(NAMES), dice.below(12)
    event = dice.choice(("trip", "exam", "party", "concert", "race", "interview"))
    lines = [f"{name}'s {event} was planned for {MONTHS[month]}."]
    moves, furthest = ((1, 2), (1, 6), (2, 6), (3, 11), (5, 30))[level - 1]
    for move in range(moves):
        distance = dice.between(1, furthest)
        direction = "later" if level == 1 else dice.choice(("later", "earlier"))
        month += distance if direction == "later" else -distance
        months = "one month" if distance == 1 else f"{distance} months"
        lines.append(f"{'Then it' if move else 'It'} was moved {months} {direction}.")
    return f"{' '.join(lines)} In which month is it now?", MONTHS[month % 12]
