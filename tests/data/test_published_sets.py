"""Rows of our own in the layouts of published data sets: what is asked, and which replies earn the reward."""

import base64
import json
import pickle
import random
import zlib

import pytest

from swarmnode.config.settings import Settings
from swarmnode.data import import_state, row_stats
from swarmnode.data.readers import columnar, json_text
from swarmnode.envs.catalog import open_named_tasks
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.swarm.organising.rules import manifest_for
from tests.data.readers.test_reading import lines
from tests.support.environments import play, row, tasks_of
from tests.support.processes import run, succeed

HALVE = "class Solution:\n    def halve(self, nums: List[int], by: int) -> List[float]:\n        "
CALLS = [{"input": "[1, 3]\n2", "output": "[0.5, 1.5]", "testtype": "functional"}]
HIDDEN_CALLS = json.dumps([{"input": "[1]\n3", "output": "[0.33333]", "testtype": "functional"}])
METHODS = HALVE + "return [n / by for n in nums]", HALVE + "return [n / 2 for n in nums]"
PROGRAMS = "print(2 * int(input()))", "print(int(input()) ** 2)"
FUNCTIONS = "def halve(x):\n    return x * 0.1 * 5", "def halve(x):\n    return x // 2"
WITH_NUMPY = """import numpy as np

def close(out, wanted):
    if not isinstance(wanted, np.ndarray):
        np.testing.assert_allclose(out, wanted, rtol=1e-7, atol=1e-6)

def compare(out, wanted):
    close(out, wanted)
"""
CHECK = "def check(candidate):\n    for n in (2, 3):\n        compare(candidate(n), n / 2)"


def opened(store, file, **flags):
    """Like `tasks_of`, for a file so small that all of it may be held out."""
    settings = Settings(**flags)
    ((entry, _),) = open_named_tasks([str(file)], settings, store)
    return TaskSet(
        manifest_for("own", bytes(16), [entry], settings.rules(), store), (), store, for_training=False
    )


def doubled(*numbers):
    return {"input": [f"{n}\n" for n in numbers], "output": [f"{2 * n}\n" for n in numbers]}


# A row, with a right and a wrong program.
CODE = {
    "APPS with calls": (
        {
            "question": "Divide each.",
            "starter_code": HALVE,
            "solutions": json.dumps([METHODS[0]]),
            "input_output": json.dumps(
                {"fn_name": "halve", "inputs": [[[1], 2], [[6], 3]], "outputs": [[[0.5]], [[2]]]}
            ),
        },
        *METHODS,
    ),
    "TACO": (
        {
            "question": "Double.",
            "starter_code": "",
            "input_output": json.dumps({"inputs": [["2"], ["3"]], "outputs": [["4"], ["6"]]}),
        },
        *PROGRAMS,
    ),
    "CodeContests": (
        {
            "description": "Double.",
            "public_tests": doubled(2),
            "private_tests": doubled(),
            "generated_tests": doubled(0, 7),
            "solutions": {"language": [2, 3], "solution": ["int main() {}", PROGRAMS[0]]},
        },
        *PROGRAMS,
    ),
    "LiveCodeBench": (
        {
            "question_content": "Divide each.",
            "starter_code": HALVE,
            "public_test_cases": json.dumps(CALLS),
            "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(HIDDEN_CALLS))).decode(),
            "metadata": json.dumps({"func_name": "halve"}),
        },
        *METHODS,
    ),
    "DeepCoder": (
        {
            "problem": "Halve.",
            "solutions": [f"```python\n{FUNCTIONS[0]}\n```"],
            "tests": json.dumps(
                [
                    {"type": "function_call", "fn_name": "halve", "input": [n], "output": [n / 2]}
                    for n in (2, 3)
                ]
            ),
        },
        *FUNCTIONS,
    ),
    "HumanEval+": (
        {
            "prompt": 'def halve(x):\n    """Half."""\n',
            "canonical_solution": "    return x / 2",
            "entry_point": "halve",
            "test": WITH_NUMPY + CHECK,
        },
        *FUNCTIONS,
    ),
    "MBPP+": (
        {
            "prompt": "Halve a number.",
            "code": FUNCTIONS[0],
            "test_imports": [],
            "test_list": ["assert halve(0) == 0", "assert round(halve(2)) == 1"],
            "test": f"{WITH_NUMPY}\nfor n in (2, 3):\n    compare(halve(n), n / 2)",
        },
        *FUNCTIONS,
    ),
}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("name", CODE)
def test_code_sets_pay_a_right_program_and_not_one_that_passes_the_example(
    name, suffix, save, store, tmp_path, sandbox
):
    record, right, wrong = CODE[name]
    file = save("set.jsonl", lines([record]))
    if suffix == "parquet":
        pytest.importorskip("datasets").Dataset.from_list([record]).to_parquet(
            file := tmp_path / "set.parquet"
        )
    tasks = opened(store, file)
    assert [play(tasks, row(tasks), f"```python\n{code}\n```").reward for code in (right, wrong)] == [1, 0]
    assert ("class Solution" in row(tasks).text) == ("class Solution" in right)
    assert bool(row(tasks).answer) == (name not in ("TACO", "LiveCodeBench"))


def test_packed_tests_are_never_unpickled(save, store, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    packed = base64.b64encode(zlib.compress(pickle.dumps(Trap()))).decode()
    with pytest.raises(SwarmnodeError, match="line 1"):
        tasks_of(store, save("set.jsonl", lines([CODE["LiveCodeBench"][0] | {"private_test_cases": packed}])))
    assert not (tmp_path / "opened").exists()


CHAT = [{"role": "user", "content": "Solve step by step, and end with Answer: $Answer. What is 6 * 7?"}]
# A row, some of what it asks, and a right and a wrong reply.
ANSWERS = {
    "AIME": ({"problem": "Find $n$.", "answer": "073"}, "Find", "\\boxed{73}", "\\boxed{730}"),
    "OlympiadBench": (
        {
            "question": "Find the roots.",
            "context": None,
            "solution": ["Factor it, and read them off."],
            "final_answer": ["$\\frac{1}{2}$,$3$"],
        },
        "roots",
        "\\boxed{3, 0.5}",
        "\\boxed{3}",
    ),
    "OlympiadBench, whole": ({"question": "How many?", "final_answer": ["$12$"]}, "many", "12.0", "13"),
    "Minerva": ({"question": "The mass?", "answer": "4.5e-7"}, "mass", "4.5 \\times 10^{-7}", "4.6e-7"),
    "DeepScaleR": (
        {"problem": "Find it.", "answer": "\\textbf{(C) }\\sqrt{8}", "solution": ""},
        "Find",
        "2\\sqrt2",
        "2",
    ),
    "DAPO": (
        {"prompt": CHAT, "reward_model": {"ground_truth": "42", "style": "rule"}},
        "6 * 7",
        "So.\nAnswer: 42",
        "Answer: 41",
    ),
    "AQuA": (
        {
            "question": "How far?",
            "options": ["A)21", "B)22 km", "C)23"],
            "rationale": "Add them up.",
            "correct": "B",
        },
        "\nB. 22 km\n",
        "B",
        "A",
    ),
    "MGSM": (
        {"question": "\u6709\u51e0\u4e2a\uff1f", "answer": None, "answer_number": 18},
        "\u6709",
        "18\u4e2a\u3002",
        "18\u4e07",
    ),
    "Alpaca": (
        {"instruction": "Add these.", "input": "2 and 5", "output": "7"},
        "Add these.\n\n2 and 5",
        "7",
        "8",
    ),
    "SVAMP": (
        {"Body": "Ann has 3.", "Question": "How many?", "Answer": 3.0},
        "Ann has 3.\n\nHow many?",
        "3",
        "4",
    ),
    "a passage": (
        {"context": "Bo is here.", "question": "Who?", "answer": "Bo"},
        "Bo is here.\n\nWho?",
        "bo",
        "Al",
    ),
    "mapped by TRL": ({"question": "Old?", "prompt": "New?", "answer": "y"}, "New?", "y", "n"),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_sets_of_answers_are_asked_whole_and_scored_by_value(name, save, store):
    record, asked, right, wrong = ANSWERS[name]
    tasks = opened(store, save("set.jsonl", lines([record])), answer_format="boxed")
    assert asked in row(tasks).text
    assert [play(tasks, row(tasks), reply).reward for reply in (right, wrong)] == [1, 0]


def test_padded_codes_stay_text_and_a_table_of_mgsm_needs_no_header(save, store):
    assert (
        tasks_of(store, save("a.csv", "question,answer\nWhich agent?,007\nWho else?,12"))
        .files()[0]
        .rows.check
        == "text"
    )
    tasks = tasks_of(store, save("de.tsv", "Wie viele, bitte?\t2,125\nUnd jetzt?\t3\n"))
    assert row(tasks).text == "Wie viele, bitte?" and play(tasks, row(tasks), " 2125").reward == 1


def test_a_template_joins_any_columns(save):
    file = save("a.csv", "Premise,Claim,label\nIt {rains},It is wet,yes\n")
    shown = succeed("tasks", "show", file, "--question", "{premise}\\nSo: {Claim}?", "--json")
    assert "It {rains}\\nSo: It is wet?" in shown
    assert "no 'Body' column" in run("tasks", "show", file, "--question", "{Body}").stderr


@pytest.mark.parametrize("style", ["ShareGPT", "OpenAI"])
def test_chats_with_tool_calls_become_text(style, save, store):
    def call(city):
        fields = {"name": "weather", "arguments": json.dumps({"city": city, "days": 2})}
        if style == "ShareGPT":
            return {"from": "function_call", "value": json.dumps(fields)}
        return {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"type": "function", "function": fields}],
        }

    said = [("human", "Oslo?"), ("observation", "Rain"), ("gpt", "It rains."), ("human", "And Rome?")]
    first, result, *rest = ({"from": role, "value": text} for role, text in said)
    record = {
        "conversations": [first, call("Oslo"), result, *rest, call("Rome")],
        "tools": '[{"name": "weather"}]',
    }
    tasks = opened(store, save("chats.json", json.dumps([record])))
    system, _, earlier, response, _ = (message.content for message in row(tasks).context)
    assert (
        '"weather"' in system and '"city": "Oslo"' in earlier and response.startswith("<tool_response>\nRain")
    )
    reply = '<tool_call>{"arguments": {"days": 2, "city": "Rome"}, "name": "weather"}</tool_call>'
    assert [play(tasks, row(tasks), text).reward for text in (reply, reply.replace("Rome", "Oslo"))] == [1, 0]


def sums(unusable):
    return lines([{"question": f"{n} + 1?", "answer": "" if n in unusable else n + 1} for n in range(100)])


def test_a_few_unusable_rows_are_skipped_and_named_and_many_refuse_the_file(save, store, told):
    assert len(tasks_of(store, save("few.jsonl", sums({0, 7}))).files()[0].rows) == 98
    assert "2 of 100 rows were skipped: line 1, the answer is empty; line 8, the" in told.text
    many = save("many.jsonl", sums(range(3, 9)))
    with pytest.raises(
        SwarmnodeError, match=r"line 4: the answer is empty.*5 more of its 100.*--max-skipped"
    ):
        tasks_of(store, many)
    assert len(tasks_of(store, many, max_skipped=0.1).files()[0].rows) == 94


@pytest.mark.parametrize("seed", range(5))
def test_rows_keep_their_numbers_in_the_users_file(seed, save, store):
    unusable = set(random.Random(seed).sample(range(100), 30))
    (task,) = tasks_of(store, save("a.jsonl", sums(unusable)), max_skipped=1).files()
    for number in range(100):
        stored = task.rows.row_from_source(number)
        assert (stored is None) == (number in unusable)
        if stored is not None:
            question = task.question(1, stored)
            assert question.text == f"{number} + 1?" and task.source_row(question) == ("train", number)


def contest(number, size):
    large = {"input": ["1" + " " * size], "output": ["2"]}
    return {"description": f"Double, {number}.", "public_tests": doubled(number + 3), "private_tests": large}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_contest_set_keeps_the_tests_that_fit(suffix, save, store, tmp_path, monkeypatch, told, sandbox):
    for module in (json_text, columnar):
        monkeypatch.setattr(module, "MAX_CODE_ROW_SIZE", 3 * import_state.MAX_ROW_SIZE)
    monkeypatch.setattr(row_stats, "_ROOM_FOR_ROWS", 20_000)
    sizes = [3 * 2**20, 9 * 2**20, 30_000, *[100] * 27]
    records = [contest(*pair) for pair in enumerate(sizes)]
    file = save("set.jsonl", lines(records))
    if suffix == "parquet":
        pytest.importorskip("datasets").Dataset.from_list(records).to_parquet(
            file := tmp_path / "set.parquet"
        )
    (task,) = tasks_of(store, file).files()
    assert [len(task.rows.extras(number).tests.cases) for number in range(29)] == [1, 1] + [2] * 27
    assert "1 of 30 rows were skipped" in told.text and "lose their largest tests" in told.text


def code_rows(test, solution="def f(x): return x + {n}", count=24):
    rows = [
        {"text": f"Add {n}.", "code": solution.format(n=n), "test_list": [test.format(n=n)]}
        for n in range(count)
    ]
    return lines(rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (code_rows("assert f(1) == {n}"), r"20 of 20 sampled solutions.*row 1 of set.*AssertionError"),
        (code_rows("import pandas\nassert f(0) == {n}"), "need pandas, which the sandbox lacks"),
        (code_rows("import numpy as np\nassert f(0) == np.trace([[{n}]])"), "need numpy.trace"),
        (code_rows("assert f({n}) != -1"), "Code that does nothing passes"),
        (
            lines(
                [{"problem": f"Is {n} whole?", "tests": [{"input": n, "output": "YES"}]} for n in range(24)]
            ),
            "always gives 'YES'",
        ),
        (
            lines([{"question": f"{n} * 0?", "answer": 0} for n in range(24)]),
            "The reply '0' is right on each",
        ),
        (
            lines(
                [
                    {"problem": f"{n}?", "solution": f"It is thus \\boxed{{{n}}}.", "answer": n + 1}
                    for n in range(24)
                ]
            ),
            "its solution ends in '0', and its answer is '1'",
        ),
    ],
    ids=["wrong solutions", "a module", "more of numpy", "weak tests", "one output", "one answer", "shifted"],
)
def test_a_file_that_would_teach_nothing_or_the_wrong_thing_is_refused(content, cause, save, store, sandbox):
    with pytest.raises(SwarmnodeError, match=cause):
        tasks_of(store, save("set.jsonl", content))


def test_a_few_failing_solutions_only_warn(save, store, told, sandbox):
    tasks_of(store, save("set.jsonl", code_rows("assert f(0) == {n} != 3", count=10)))
    assert "1 of 10 sampled solutions" in told.text
