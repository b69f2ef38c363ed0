"""Each task's answers are checked by a solver that reads only the question's text."""

import calendar
import re
from collections import Counter
from itertools import pairwise

import pytest
import sympy

from swarmnode.envs.starter import STARTER_TASKS

LEVELS = [(task.id, level) for task in STARTER_TASKS.values() for level in task.levels]


def numbers(text):
    return [int(digits) for digits in re.findall(r"-?\d+", text)]


def rank(text):
    ordinals = ["second", "third", "fourth", "fifth", "sixth"]
    return next((place + 1 for place, word in enumerate(ordinals) if word in text), 0)


def solve_arithmetic(text):
    return sympy.sympify(re.search(r"[(\d].*\d", text)[0])


def solve_equation(text):
    left, right = re.match(r"If (.*) = (.*),", text).groups()
    (root,) = sympy.solve(sympy.sympify(left) - sympy.sympify(right))
    return root


def solve_sequence(text):
    terms = numbers(text)
    gaps = [b - a for a, b in pairwise(terms)]
    if len({b - a for a, b in pairwise(gaps)}) == 1:
        return terms[-1] + 2 * gaps[-1] - gaps[-2]
    if len({c - b - a for a, b, c in zip(terms, terms[1:], terms[2:], strict=False)}) == 1:
        return 2 * terms[-1] - terms[-3]
    return 2 * terms[-2] - terms[-4]


def solve_ranking(text):
    return sorted(numbers(text), reverse="largest" in text)[rank(text)]


def solve_story(text):
    events = re.findall(r"(has|finds|loses) (\d+)", text)
    return sum(-int(amount) if verb == "loses" else int(amount) for verb, amount in events)


def solve_variables(text):
    definitions = dict(re.findall(r"(\w) = ([^,.]+)", text))

    def value(term):
        return int(term) if term.isdigit() else sum(map(value, definitions[term].split(" + ")))

    return value(text[-2])


def solve_ordering(text):
    low = ("shorter", "younger", "slower", "poorer")
    below = dict(
        (b, a) if word in low else (a, b) for a, word, b in re.findall(r"(\w+) is (\w+) than (\w+)", text)
    )
    order = list(below.keys() - below.values())
    while order[-1] in below:
        order.append(below[order[-1]])
    return (order[::-1] if text.split()[-1][:-4] + "er" in low else order)[rank(text)]


def solve_swaps(text):
    thing = re.search(r"Who has the (\w+)", text)[1]
    holder = re.search(rf"(\w+) has the {thing}\.", text)[1]
    for one, other in re.findall(r"(\w+) and (\w+) swap", text):
        holder = {one: other, other: one}.get(holder, holder)
    return holder


def solve_counting(text):
    words, target = text.split(": ")[1][:-1].split(", "), re.search(r'"(\w+)"', text)
    return words.count(target[1]) if target else len(words)


def solve_calendar(text):
    month = list(calendar.month_name).index(re.search(r"for (\w+)", text)[1])
    for distance, direction in re.findall(r"(\w+) months? (later|earlier)", text):
        month += (1 if distance == "one" else int(distance)) * (1 if direction == "later" else -1)
    return calendar.month_name[(month - 1) % 12 + 1]


@pytest.mark.parametrize(("name", "level"), LEVELS)
def test_answers_are_right(name, level):
    for seed in range(20 if name == "equation" else 200):
        question = STARTER_TASKS[name].question(level, seed)
        assert str(globals()[f"solve_{name}"](question.text)) == question.answer, question.text


@pytest.mark.parametrize(("name", "level"), LEVELS)
@pytest.mark.slow
def test_questions_are_many_and_no_constant_answer_wins(name, level):
    questions = [STARTER_TASKS[name].question(level, seed) for seed in range(5000)]
    assert len({question.text for question in questions}) > 2000
    assert max(Counter(question.answer for question in questions).values()) < 0.15 * len(questions)
    assert 0.07 < sum(question.held_out for question in questions) / len(questions) < 0.13
