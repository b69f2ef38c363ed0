"""The answer checks pay what a reply asserts, and nothing else."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmnode.config.settings import Settings
from swarmnode.data.answers.final_answers import final_answer
from swarmnode.data.importing import import_rows
from swarmnode.data.rows import open_rows
from swarmnode.envs.dice import Dice
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.rewards.checks import Check
from swarmnode.envs.rewards.formats import ANSWER_FORMATS
from swarmnode.envs.starter import BUILTIN_SWARMS, STARTER_TASKS
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.manifest import TaskEntry
from tests.data.readers.test_reading import lines

DEFAULT = Fraction(1, 10**6)
PENS = "Ann has 20 pens in a box, and buys 3 more. How many pens are in the box?"


def paid(check, truths, replies, question="?", tolerance=DEFAULT):
    return [one for one in replies if Check(check, question, tolerance).accepts(truths, one)]


@pytest.mark.parametrize(
    ("check", "truths", "right", "wrong"),
    [
        ("exact", ["Co"], [" Co "], ["CO", "Co."]),
        ("exact", ["a\nb"], ["a b", "a\nb"], ["a  b", "a"]),
        ("cased", ["Co"], ["Co.", "**Co**"], ["CO", "co"]),
        ("text", ["Große Straße"], ["GROSSE  strasse."], ["Große", "Große Straße 1"]),
        ("text", ["007"], ["007."], ["7"]),
        ("text", ["."], ["."], ["x"]),
        ("text", ["$5"], ["5", "$ 5"], ["€5"]),
        ("text", ["Lima"], ["Lima or lima"], ["not Lima", "Lima is wrong", "Lima or Quito", "Lima?"]),
        ("number", ["1234567"], ["1,234,567", "1234567.0", "1.234567e6"], ["1234568", "1234566+1", "nan"]),
        ("number", ["1234567"], [], ["1234567.4"]),
        ("number", ["7300000.25"], ["7,300,000.250"], ["7300000.26", "7300000", "7300003.75"]),
        ("number", ["0.1234567"], ["0.12345670"], ["0.1234568"]),
        ("number", ["0.3333333"], ["0.33333333", "1/3"], ["0.333", "9e999999999"]),
        ("number", ["0.30000000000000004"], ["0.3"], ["0.30001"]),
        ("number", ["0"], ["0.0", "-0"], ["0.0000001"]),
        ("number", ["1"], ["1 apple"], ["1 wrong", "1 is silly"]),
        ("fraction", ["11/2"], ["22/4", r"\frac{11}{2}", "5.5"], ["1 1/2", "11/0", "5"]),
        ("choice", ["B"], ["b", "(B)", "B)", "B."], ["A", "AB", "B or C", "not B", "B is wrong", "B. No"]),
        ("any", ["NYC", "New York"], ["nyc", "new york"], ["NYC, New York", "York"]),
        ("json", ['{"a": 1, "b": [2]}'], ['{"b":[2.0],"a":1}'], ['{"a": true, "b": [2]}', "[" * 9999, "NaN"]),
        ("json", ['{"a": 1}'], [], ['{"a": 2, "a": 1}']),
        ("json", ["null"], ["null"], ["1e9999999999999999999999"]),
        ("math", [r"7\text{ kg}"], ["7", "7 kilograms"], [r"7\text{ g}", "7 pounds"]),
        ("math", ["0.0000002"], [r"2\times10^{-7}"], ["0.0000001"]),
        ("math", [r"\frac{2}{3}"], ["0.666667"], ["0.67"]),
        ("math", [r"3\sqrt{5}"], [r"\sqrt{45}\text{ units}", r"d = 3\sqrt5"], [r"3\sqrt5\text{ is absurd}"]),
    ],
)
def test_each_check(check, truths, right, wrong):
    assert paid(check, truths, [*right, *wrong, "", " "]) == right


def test_a_wide_tolerance_covers_whole_numbers():
    assert paid("number", ["-100"], ["-105", "-106", "100"], tolerance=Fraction(5, 100)) == ["-105"]


ASSERTED = [
    *("23 pens", "23 shiny marbles", "It is 23", "There are 23 pens in the box.", "Ann now has 23 pens"),
    *("She owns 23", "The box contains 23 pens", "The new quantity is 23", "20 + 3 = 23", "n = 20 + 3 = 23"),
    *(
        "Total = 23 pens",
        "23 is the answer",
        "23 is correct",
        "about 23",
        "I think it is 23",
        "23 per customer",
    ),
    "After a trip to the shop, where pens cost $2 and ink more, she holds 20 + 3 = 23 pens.",
]
NOT_ASSERTED = [
    *(
        "23 is wrong",
        "23 is absurd",
        "23 is a fib",
        "23 pens is silly",
        "23 incorrect",
        "23 fails",
        "23, nope",
    ),
    *(
        "23 is too high, it is twenty",
        "23 to thirty",
        "23, twenty",
        "23 by mistake",
        "23 I guess",
        "23 trillion",
    ),
    *("anything but 23", "any number other than 23", "everything besides 23", "It cannot be 23", "Forget 23"),
    *("Wrong: 23", "The wrong answer is 23", "I doubt it is 23", "I dispute 23", "Nobody would say 23"),
    *("The answer exceeds 23", "It is unlike 23", "It is far from 23", "the number after 23", "almost 23"),
    *("It might be 23", "probably 23", "22 or 23", "22, 23", "22 and 23", "22 = 23", "n = 22 = 23"),
    *("n = 22 and n = 23", "n = 22, n = 23", "n = 22 n = 23", "n != 23", r"n \neq 23", "n >= 23", "n > 23"),
    *("It is false that n = 23", r"23\text{ is wrong}", r"\text{anything but }23", "23?", "~~23~~"),
    *("It is wrong that 20 + 3 = 23", "20 + 3 = 23 is silly", "20 + 3 != 23", "twenty and 23"),
    *("23 is less than the answer", "23 at best", "23 fifths", "the square of 23", "you think 23"),
]


@pytest.mark.parametrize("check", ["number", "fraction", "math"])
def test_a_number_is_paid_only_where_it_is_asserted(check):
    assert paid(check, ["23"], ASSERTED + NOT_ASSERTED, PENS) == ASSERTED


def test_the_questions_own_words_are_no_denial_unless_they_judge_the_number():
    replies = ["4 wrong turns", "He took 4 wrong turns", "4 is wrong", "wrong: 4", "The wrong answer is 4"]
    assert paid("number", ["4"], replies, "How many wrong turns did he take?") == replies[:2]


@pytest.mark.parametrize(("check", "truth", "other"), [("number", "23", "22"), ("choice", "C", "B")])
@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        (r"Those who did not come number \boxed{@}.", True),
        (r"It is not #, so it is \boxed{@}.", True),
        (r"My first try was wrong. \boxed{@}", True),
        ("My first try was wrong\n\\boxed{@}", True),
        (r"It is \boxed{@}, not \boxed{#}.", True),
        (r"\boxed{@}. The choice # is wrong.", True),
        (r"\boxed{@}. Wait, let me check. Yes, that is right.", True),
        (r"\boxed{#} is wrong. The answer is \boxed{@}.", True),
        ("The answer is @.\nSome say #, which is wrong.", True),
        (r"The answer is not \boxed{@}.", False),
        (r"It can't be $\boxed{@}$.", False),
        (r"Anything but \boxed{@}", False),
        (r"So $x \neq \boxed{@}$.", False),
        (r"It might be \boxed{@}.", False),
        (r"$\boxed{@}$ is wrong.", False),
        (r"\boxed{@} isn't the answer.", False),
        (r"\boxed{@} (incorrect)", False),
        (r"\boxed{@}. No, that's not right.", False),
        (r"\boxed{@}. Let me check. Hm, @ is too high.", False),
        (r"\boxed{@}. Actually, it is #.", False),
        (r"\boxed{@}. No, it is not \boxed{@}.", False),
        (r"It is either # or \boxed{@}.", False),
        ("\\boxed{@}\nLet me look again.\n**Answer: #**", False),
        ("The answer is @, which is wrong.", False),
        ("The answer is @. Just kidding!", False),
        ("The wrong answer is @.", False),
        (r"\boxed{@}. Actually, #.", False),
        (r"\boxed{@} can't be right.", False),
        (r"The answer is greater than \boxed{@}.", False),
        (r"Some say \boxed{@}, but they are wrong.", False),
        ("I don't think the answer is @.", False),
        ("It is not true that the answer is @.", False),
        ("We add them. So the wrong result is @.", False),
    ],
)
def test_a_worked_solution_is_paid_only_for_what_it_asserts(check, truth, other, reply, is_right):
    found = final_answer(reply.replace("@", truth).replace("#", other))
    assert (found is not None and Check(check, "?").accepts([truth], found)) == is_right


def test_a_choice_may_be_called_false_where_that_is_why_it_was_chosen():
    assert final_answer("Answer: C\nStatement C is false, since ice floats.") == "C"


@pytest.mark.parametrize(
    ("check", "question", "truth", "right", "wrong"),
    [
        ("text", "Write 'oak tree' in capitals.", "OAK TREE", ["**OAK TREE**"], ["oak tree", "Oak Tree"]),
        ("text", "Which of these capitals is in Peru?", "Lima", ["lima"], []),
        ("choice", "Write b in upper case.", "B", ["B."], ["b"]),
        ("fraction", "Simplify 12/16.", "3/4", [r"\frac{3}{4}", "0.75"], ["12/16", "6/8"]),
        ("fraction", "Write 0.75 as a fraction.", "3/4", [r"\frac{3}{4}"], ["0.75"]),
        ("number", "What is 36/2?", "18", ["18.0", "36/2 = 18"], ["36/2"]),
        ("math", "Expand $(x+2)^2$.", "x^2+4x+4", ["4+4x+x^2"], ["(x + 2)^2"]),
    ],
)
def test_repeating_the_question_does_not_answer_it(check, question, truth, right, wrong):
    assert paid(check, [truth], right + wrong, question) == right


WORDS = ["oak", "elm", "fir", "ash", "yew", "beech"]


@pytest.mark.parametrize(
    ("rows", "check", "near_miss"),
    [
        ([(f"Schreibe {word} groß.", word.upper()) for word in WORDS], "cased", "oak"),
        ([(word, word.title()) for word in WORDS], "cased", "oak"),
        ([("Cobalt?", "Co"), ("Carbon monoxide?", "CO"), ("Iron?", "Fe")], "cased", "CO"),
        ([(f"Make it bold: {word}", f"**{word}**") for word in WORDS], "exact", "oak"),
        ([(f"Group the digits: {n}000", f"{n},000") for n in range(1, 7)], "exact", "1000"),
        ([(f"Is it {word} or pine?", word.title()) for word in WORDS], "text", "pine"),
        ([(f"Is {word} good or bad?", "GOOD") for word in WORDS], "text", "bad"),
        ([(f"{word}?", label) for word in WORDS for label in ("no", "NO", "Yes", "YES")], "text", "yes"),
    ],
)
def test_a_files_default_check_tells_its_answers_from_near_misses(rows, check, near_miss, save, store):
    path = save("a.jsonl", lines({"question": question, "answer": answer} for question, answer in rows))
    stored = open_rows(store, import_rows(path, Settings(), store))
    assert stored.check == check
    assert paid(check, stored.read(0)[1], [rows[0][1], near_miss], rows[0][0]) == [rows[0][1]]


@pytest.mark.parametrize("name", STARTER_TASKS)
def test_built_in_tasks_forgive_markup_and_pay_no_denial(name):
    for swarm in BUILTIN_SWARMS.values():
        tasks = TaskSet(swarm, [name])
        (question,) = tasks.draw(Dice(0), 1)
        forms = ["**@**", "$@$", r"\boxed{@}", r"\(@\)", "The answer is @.", "not @", "@ is wrong", "@ or 0"]
        replies = [tasks.format.write(form.replace("@", question.answer)) for form in forms]
        assert [tasks.score(question, reply, True) for reply in replies] == [1] * 5 + [0] * 3


@pytest.mark.parametrize(
    "stored",
    [
        b"swarmnode-tasks 1 number 1.000000e-06\nPrice?\x1f7300000.25\x1e",
        b"swarmnode-tasks 2 number 1.000000e-06 0\nPrice?\x1f\x1f7300000.25\x1e",
    ],
)
def test_stored_files_of_both_versions_get_the_same_checks(stored, store):
    store.folder.mkdir(parents=True, exist_ok=True)
    file = store.put([stored])
    task = FileTask(TaskEntry(id="a", version=1, levels=(1,), file=file), open_rows(store, file))
    env = task.env(task.question(1, 0), ANSWER_FORMATS["short"])
    replies = [" **$7,300,000.25**", "<think>1</think>7300000.25", " 7300001.25", " 7300000.25 is wrong"]
    assert [env.step(reply).rewards["answer"] for reply in replies] == [1, 1, 0, 0]


@settings(max_examples=100, derandomize=True)
@given(
    st.sampled_from(["exact", "cased", "text", "number", "fraction", "choice", "json"]),
    st.text() | st.text('0123456789eE+-.,=/\\{}[]"$ frac\n'),
)
@pytest.mark.slow
def test_any_text_is_scored_and_equals_itself(check, text):
    assert Check(check, text, DEFAULT).accepts([text], text) == bool(text.strip())
    assert not Check(check, text, DEFAULT).accepts(["\N{SNOWMAN}" * 99], final_answer(text) or text)
