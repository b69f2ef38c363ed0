"""The paper's nine tasks, with our scorers."""

import decimal
import itertools
import subprocess
import sys

import pytest

from swarmnode.envs import gym
from swarmnode.envs.gym import GYM_TASKS
from swarmnode.envs.rewards import propositions
from swarmnode.types import Question

pytestmark = pytest.mark.skipif(not gym.is_installed(), reason="needs the gym extra")
SIGNS = str.maketrans(
    {"&": "\N{LOGICAL AND}", "|": "\N{LOGICAL OR}", "~": "\N{NOT SIGN}", ">": "\N{RIGHTWARDS ARROW}"}
)


@pytest.mark.parametrize("task", GYM_TASKS.values(), ids=GYM_TASKS)
@pytest.mark.slow
def test_true_answers_pass_and_near_misses_and_code_do_not(task, capsys, tmp_path):
    precision = decimal.getcontext().prec
    for seed in range(15):
        question = task.question(1, seed)
        assert task.check(question, f" {question.answer}\n") == 1
        for wrong in (
            "",
            f"1{question.answer}",
            f"{question.answer} or not",
            f"open('{tmp_path}/ran', 'w')",
            "9**9**9",
        ):
            assert task.check(question, wrong) == 0
    assert (
        not (tmp_path / "ran").exists()
        and not capsys.readouterr().out
        and decimal.getcontext().prec == precision
    )


@pytest.mark.slow
def test_another_process_makes_the_same_questions():
    code = "[task.question(1, seed).hash for task in GYM_TASKS.values() for seed in range(5)]"
    command = [sys.executable, "-c", f"from swarmnode.envs.gym import GYM_TASKS; print({code})"]
    ours = [task.question(1, seed).hash for task in GYM_TASKS.values() for seed in range(5)]
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == str(ours)


@pytest.mark.parametrize(
    ("task", "truth", "given", "reward"),
    [
        ("basic_arithmetic", "-1250", "1250", 0),
        ("basic_arithmetic", "-1250", "-1,250.0", 1),
        ("decimal_arithmetic", "1.250", "1.25", 1),
        ("decimal_arithmetic", "1.250", "1.251", 0),
        ("fraction_simplification", r"$\dfrac{3}{4}$", "3 / 4", 1),
        ("fraction_simplification", "$3/4$", "6/8", 0),
        ("binary_matrix", "0 1\n1 2", "0 1 \n1  2", 1),
        ("calendar_arithmetic", "Monday", "monday.", 1),
    ],
)
def test_spellings(task, truth, given, reward):
    assert GYM_TASKS[task].check(Question(task, 1, 1, 0, "?", truth), given) == reward


@pytest.mark.parametrize(
    ("given", "reward"),
    [
        ("Q", 1),
        ("P & Q", 1),
        ("~~Q | R", 1),
        ("P", 0),
        ("P > Q", 0),
        ("R | ~R", 0),
        ("R", 0),
        ("Q &", 0),
        ("(" * 99, 0),
    ],
)
def test_a_conclusion_must_follow_and_need_two_premises(given, reward):
    question = Question(
        "propositional_logic", 1, 1, 0, "Given:\n1. P\n.2. (P > Q)\n.What?".translate(SIGNS), ""
    )
    assert propositions.check(question, given.translate(SIGNS)) == reward


def test_no_short_constant_formula_wins_often():
    questions = [GYM_TASKS["propositional_logic"].question(1, seed) for seed in range(100)]
    atoms = [sign + letter for letter in "PQRS" for sign in ("", "~")]
    formulas = [
        *atoms,
        *(f"{a}{sign}{b}" for a, b in itertools.combinations(atoms, 2) for sign in "&|"),
        "P|Q|R|S",
    ]
    best = max(sum(propositions.check(one, text.translate(SIGNS)) for one in questions) for text in formulas)
    assert best < 50
