"""Starter tasks about numbers. Each takes dice and a level, and returns a question and its answer."""

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter.words import NAMES, THINGS

_ORDINALS = ("", "second ", "third ", "fourth ", "fifth ", "sixth ")


def arithmetic(dice: Dice, level: int) -> tuple[str, int]:
    ask = dice.choice(("What is {}?", "Calculate {}.", "Work out {}.", "Find the value of {}."))
    if level <= 2:
        small = dice.between(1, 9) if level == 1 else dice.between(10, 99)
        other = dice.between(1, 60 if level == 1 else 99)
        if dice.below(2):
            return ask.format(f"{other} + {small}"), other + small
        return ask.format(f"{other + small} - {small}"), other
    top = {3: 12, 4: 40, 5: 99}[level]
    a, b, c, d = (dice.between(2, top) for _ in range(4))
    if level == 3:
        return ask.format(f"{a} + {b} * {c}"), a + b * c
    if level == 4:
        return ask.format(f"({a} + {b}) * {c} - {d}"), (a + b) * c - d
    return ask.format(f"{a} * {b} - {c} * {d}"), a * b - c * d


def equation(dice: Dice, level: int) -> tuple[str, int]:
    name = dice.choice("abcmnxyz")
    value = dice.between(1, (20, 40, 20, 40, 99)[level - 1])
    a, b, c = dice.between(2, 9), dice.between(1, 9 if level == 1 else 40), dice.between(2, 9)
    if level <= 2:
        statement = dice.choice((f"{name} + {b} = {value + b}", f"{value + b} - {b} = {name}"))
    elif level == 3:
        statement = f"{a} * {name} + {b} = {a * value + b}"
    elif level == 4:
        statement = f"{a} * ({name} + {b}) - {c} = {a * (value + b) - c}"
    else:
        statement = f"{a + c} * {name} + {b} = {c} * ({name} + {a}) + {a * value + b - c * a}"
    return f"If {statement}, what is {name}?", value


def sequence(dice: Dice, level: int) -> tuple[str, int]:
    length = dice.between(4, 6) if level <= 2 else dice.between(6, 8)
    start, other = dice.between(1, 200 if level == 1 else 99), dice.between(1, 99)
    step = dice.choice((1, 2, 5, 10)) if level == 1 else dice.between(3, 19)
    change = dice.between(1, 7)
    places = range(length + 1)
    if level <= 2:
        terms = [start + step * place for place in places]
    elif level == 3:
        terms = [start + step * place + change * place * (place - 1) // 2 for place in places]
    elif level == 4:
        terms = [other - change * (p // 2) if p % 2 else start + step * (p // 2) for p in places]
    else:
        terms = [start, other]
        while len(terms) <= length:
            terms.append(terms[-1] + terms[-2] + change)
    return f"What number comes next: {', '.join(map(str, terms[:-1]))}?", terms[-1]


def ranking(dice: Dice, level: int) -> tuple[str, int]:
    count, top = ((3, 50), (5, 99), (6, 99), (9, 999), (13, 999))[level - 1]
    numbers = dice.sample(range(1, top + 1), count)
    rank = 0 if level <= 2 else dice.between(level - 2, 2 * level - 5)
    extreme = dice.choice(("largest", "smallest"))
    question = f"Which is the {_ORDINALS[rank]}{extreme} of these numbers: {', '.join(map(str, numbers))}?"
    return question, sorted(numbers, reverse=extreme == "largest")[rank]


def story(dice: Dice, level: int) -> tuple[str, int]:
    owner, *others = dice.sample(NAMES, 4)
    thing, decoy = (
        f"{word}es" if word.endswith(("x", "sh")) else f"{word}s" for word in dice.sample(THINGS, 2)
    )
    held = dice.between(3, 10 * level + 5)
    lines = [f"{owner} has {held} {thing}."]
    for _ in range((1, 2, 3, 5, 7)[level - 1]):
        other, amount = dice.choice(others), dice.between(2, 3 * level + 2)
        if level >= 3 and dice.below(3) == 0:
            lines.append(f"{other} gives {owner} {dice.between(2, 20)} {decoy}.")
        if amount < held and dice.below(2):
            lines.append(f"{owner} loses {amount} {thing}.")
            held -= amount
        else:
            lines.append(f"{owner} finds {amount} more {thing}.")
            held += amount
    return f"{' '.join(lines)} How many {thing} does {owner} have now?", held
