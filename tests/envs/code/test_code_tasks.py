"""Code tasks: files in the published layouts, the built-in ones, and their verification."""

import json

import pytest

from swarmnode.envs.code.generated import CODE_TASKS
from swarmnode.envs.dice import Dice
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Reason
from swarmnode.swarm.verification import Refuted, Unverifiable, verify
from tests.data.readers.test_reading import lines
from tests.support.environments import altered, on_the_wire, play, replies, row, tasks_of
from tests.support.lab import LOOPBACK
from tests.support.processes import succeed

pytestmark = pytest.mark.usefixtures("sandbox")
DOUBLE, SQUARE = "def double(x):\n    return 2 * x", "def double(x):\n    return x * x"
ASSERTS = ["assert double(2) == 4", "assert double(5) == 10"]
HUMAN_EVAL = {
    "prompt": 'def double(x):\n    """Twice x."""\n',
    "canonical_solution": "    return 2 * x\n",
    "test": "def check(candidate):\n    assert candidate(2) == 4\n    assert candidate(5) == 10",
    "entry_point": "double",
}
MBPP = {"text": "Give twice a number.", "code": DOUBLE.replace("\n", "\r\n"), "test_list": ASSERTS}
LAYOUTS = {
    "HumanEval": lines([HUMAN_EVAL]),
    "MBPP": lines([MBPP]),
    "a table": f'Question;Tests\nDouble a number.;"{ASSERTS[0]}\n{ASSERTS[1]}"\n',
    "APPS": lines(
        [
            {
                "question": "Double.",
                "input_output": json.dumps({"fn_name": "double", "inputs": [[2], [5]], "outputs": [4, 10]}),
            }
        ]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_read_with_no_flags(layout, save, store):
    tasks = tasks_of(store, save("code.txt", LAYOUTS[layout]))
    assert tasks.manifest.answer_format == "free" and "double" in row(tasks).text
    assert "10" not in row(tasks).text
    assert [play(tasks, row(tasks), code).reward for code in (DOUBLE, SQUARE, "")] == [1, 0, 0]


@pytest.mark.parametrize(
    "reply",
    [
        "    return 2 * x",
        f"Here:\n```python\n{DOUBLE}\n```\nUse it so:\n```python\nprint(double(3))\n```",
        f"```\n{DOUBLE}\n```\nIt prints\n```\n6\n```",
        f"<think>```python\n{SQUARE}\n```</think>\n```Python\n{DOUBLE}",
    ],
)
def test_code_is_found_in_fences_or_bare(reply, save, store):
    tasks = tasks_of(store, save("code.jsonl", LAYOUTS["HumanEval"]))
    assert play(tasks, row(tasks), reply).reward == 1


def test_tests_of_input_and_output_and_the_share_passed(save, store):
    cases = [{"input": "2\r\n", "output": "4\r\n"}, {"input": "5", "output": "10 \n"}]
    file = save("code.jsonl", lines([{"description": "Double it.", "tests": cases}]))
    for partial_credit, share in ((False, 0), (True, 0.5)):
        tasks = tasks_of(store, file, partial_credit=partial_credit)
        assert play(tasks, row(tasks), "print(2 * int(input()))").reward == 1
        episode = play(tasks, row(tasks), "print(int(input()) ** 2)")
        assert (episode.reward, replies(episode)) == (
            share,
            ["1 of 2 tests passed. Test 2: The output is wrong."],
        )


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("assert (", "not valid Python"),
        ("double(2)", "no assert"),
        ([{"input": "1"}], "an output for each"),
        ("assert 1", "call nothing"),
    ],
)
def test_tests_that_cannot_work_are_named(tests, message, save, store):
    with pytest.raises(SwarmnodeError, match=f"line 2.*{message}"):
        tasks_of(store, save("code.jsonl", lines([MBPP, MBPP | {"test_list": tests}])))


def test_a_column_that_marks_test_rows_makes_no_code_task(save, store):
    tasks = tasks_of(store, save("sums.csv", "question,solution,test\n1+1,2,no\n2+2,4,yes\n"))
    assert tasks.files()[0].rows.check == "number" and not tasks.manifest.tasks[0].sandbox


@pytest.mark.parametrize("flags", [{"fuel": 10**8}, {"partial_credit": True}, {"max_calls": 2}])
def test_a_flag_that_would_do_nothing_is_refused(flags, store):
    with pytest.raises(SwarmnodeError, match="these tasks have none"):
        tasks_of(store, "story", **flags)


@pytest.mark.parametrize("answer_format", ["short", "free"])
@pytest.mark.parametrize("name", CODE_TASKS)
def test_built_in_solutions_pass_and_doing_nothing_seldom_does(name, answer_format, store):
    tasks = tasks_of(store, name, answer_format=answer_format)
    idle = []
    for question in tasks.draw(Dice(0), 15):
        write, signature = tasks.task(name).write, question.answer.partition(":")[0]
        assert play(tasks, question, write(question.answer, tasks.format)).reward == 1
        identity = f"{signature}: return {signature.partition('(')[2][:-1]}"
        idle.append(play(tasks, question, write(identity, tasks.format)).reward)
    assert sum(idle) <= 1


def test_a_false_test_result_is_refuted_and_a_machine_that_cannot_tell_blames_nobody(
    save, store, monkeypatch
):
    tasks = tasks_of(store, save("code.jsonl", LAYOUTS["MBPP"]))
    group = on_the_wire(*(play(tasks, row(tasks), code) for code in (DOUBLE, SQUARE)))
    assert verify(group, tasks).group.rewards == [1, 0]
    assert verify(altered(group, 1, reward=1.0), tasks) == Refuted(Reason.FALSE_REWARD, row(tasks))
    monkeypatch.setattr("swarmnode.envs.sandbox.runtime.MEMORY_BYTES", 1)
    assert verify(group, tasks) == Unverifiable(Reason.UNSCORABLE, row(tasks))


def test_the_commands_check_and_score_code(save):
    file = save("code.jsonl", LAYOUTS["MBPP"])
    answers = save(
        "answers.jsonl", lines([{"row": 0, "completion": code} for code in (DOUBLE, "while 1: pass")])
    )
    report = json.loads(succeed("tasks", "score", file, answers, "--json", "--fuel", 10**8))
    assert report["scores"] == [1, 0] and report["observations"][1] == ["The program ran too long."]
    assert json.loads(succeed("tasks", "check", file, "--json"))["true_answers_pass"]


def test_real_processes_verify_each_others_code_and_log_the_results(lab):
    invite = lab.create("one", "--tasks", "starter-code", "--listen", LOOPBACK)
    lab.command("one", "seed")
    for name in ("two", "three"):
        lab.light_node(name, invite, local=1, external=1, group_size=4)
    lab.exchange("two", "three", seconds=300)
    assert not lab.status("two")["banned"]
    log = lab.folder / "two/rollouts.json"
    lab.wait(lambda: log.exists() and "12 of 12 tests passed" in log.read_text(), "two")
