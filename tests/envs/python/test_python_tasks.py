import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from swarmnode.envs.catalog import is_users_own, list_tasks, new_manifest
from swarmnode.envs.dice import Dice
from swarmnode.envs.python import worker
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.storage.blobs import BlobStore
from tests.support.processes import is_gone, wait_for

EXAMPLE = str(Path(__file__).parents[3] / "examples/tasks/between.py")
UNRULY = """
import os, pathlib, re

class Unruly:
    def generate(self, dice, level):
        number = dice.below(1000)
        print("noise")
        return f"Say {number}.", number + 0 // (number % 10)

    def score(self, question, answer, given):
        if given == "hang":
            pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
            re.match("(a+)+b", "a" * 99)  # holds the GIL
        if given == "crash":
            os._exit(1)
        if given == "grow":
            return len(bytearray(2**31)) > 0
        return {"input": input, "nan": lambda: float("nan")}.get(given, lambda: given == answer)()
"""


def manifest_of(**fields):
    entry = TaskEntry(**{"version": 1, "levels": (1,)} | fields)
    return new_manifest("theirs", bytes(16), [entry], "short", None)


def test_the_example_runs_only_where_the_user_named_it(task_set, store, tmp_path):
    tasks = task_set(f"{EXAMPLE}:Between:1-2@2")
    assert tasks.drawn == [TaskEntry(id="between", version=1, levels=(1, 2), weight=2, package="between.py")]
    for question in tasks.draw(Dice(0), 10):
        assert TaskSet(tasks.manifest, (), BlobStore(store.folder)).rebuild(question.ref) == question
        assert [tasks.score(question, text, True) for text in (f" {question.answer}", " x")] == [1, 0]
    assert "`--tasks between.py`" in str(TaskSet(tasks.manifest, (), BlobStore(tmp_path)).missing["between"])
    newer = manifest_of(id="between", version=2, package="between.py")
    assert "uses version 2" in str(TaskSet(newer, (), store).missing["between"])


def test_a_manifest_alone_loads_nothing(save, store, tmp_path, monkeypatch):
    path = save("trap.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    packages = ("trap", "trap.py", path[-128:], "x; echo", "-rx", "SwarmNode")
    advice = [
        str(TaskSet(manifest_of(id="trap", package=name), (), store).missing["trap"]) for name in packages
    ]
    assert not (tmp_path / "ran").exists()
    assert "`pip install trap`" in advice[0]
    assert set(advice[2:]) == {"ask the organiser for its code"}


def test_an_entry_point(task_set, save, tmp_path, monkeypatch):
    save("echo_task.py", "class E:\n    def generate(self, dice, level): return f'{dice.below(99)}?', 'Yes'")
    save("echo_pack-1.dist-info/METADATA", "Name: echo-pack\nVersion: 1\n")
    save("echo_pack-1.dist-info/entry_points.txt", "[swarmnode.tasks]\necho = echo_task:E\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert is_users_own("echo@2")
    assert list_tasks()[-1]["source"] == "echo-pack"
    member = TaskSet(task_set("echo").manifest)
    assert member.drawn[0].package == "echo-pack"
    assert member.score(member.draw(Dice(0), 1)[0], " yes.", True) == 1
    assert "echo_task" not in sys.modules


def test_a_failure_costs_one_score(task_set, save, monkeypatch, told):
    tasks = task_set(save("unruly.py", UNRULY))
    question = tasks.draw(Dice(0), 50)[0]
    monkeypatch.setattr(worker, "CALL_SECONDS", 1.0)
    for given in ("hang", "crash", "grow", "input", "nan"):
        with pytest.raises(Unscorable):
            tasks.score(question, given, True)
        assert tasks.score(question, question.answer, True) == 1
    assert "more than 1 s" in told.text
    failing = next(seed for seed in range(999) if Dice("unruly", 1, 1, seed).below(1000) % 10 == 0)
    with pytest.raises(Rejected, match="unscorable"):
        tasks.rebuild(question.ref.model_copy(update={"seed": failing}))


@pytest.mark.parametrize("given", ["hang", "idle"])
@pytest.mark.slow
def test_a_worker_does_not_outlive_a_killed_node(given, save, tmp_path):
    script = f"""
from swarmnode.envs.python import worker
one = worker.Worker({{"path": {save("unruly.py", UNRULY)!r}, "class": ""}})
one.describe()
worker.CALL_SECONDS = 1
print(flush=True)
one.call("score", "?", "1", {given!r})
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as node:
        node.stdout.readline()
        (child,) = psutil.Process(node.pid).children()
        wait_for(lambda: given == "idle" or (tmp_path / "pid").exists(), seconds=20)
        node.kill()
    assert wait_for(lambda: is_gone(child), seconds=20)


def test_a_generator_with_one_question_ends(task_set, save):
    tasks = task_set(save("one.py", "class One:\n    def generate(self, dice, level): return 'Why?', 1"))
    assert tasks.held_out(100) == []
    assert tasks.draw(Dice(0), 1)[0].text == "Why?"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import os\nimport nothing_like_it", r"ModuleNotFoundError in bad\.py, line 2"),
        ("class A:\n    generate = 1\nclass B(A): pass", r"bad\.py:A or bad\.py:B"),
        ("class A:\n    api, generate = 2, 1", "written for api 2"),
        ("class A:\n    version, generate = 'one', max", "version must be a whole number"),
        ("class A:\n    def generate(self, dice, level): return 'Why?'", "generate must return"),
        (
            "import os\nclass A:\n    def generate(*_): return os.urandom(9).hex(), 1",
            "randomness from `dice`",
        ),
    ],
)
def test_a_mistake_in_the_code_is_explained(code, message, task_set, save):
    with pytest.raises(SwarmnodeError, match=message):
        task_set(save("bad.py", code))


def test_a_generator_that_fails_on_most_seeds_still_gives_questions(task_set, save):
    code = """
class Fussy:
    calls = 0
    def generate(self, dice, level):
        self.calls += 1
        assert self.calls <= 2 or dice.below(5) == 0
        return f"Why {dice.below(10**6)}?", 1
"""
    assert len(task_set(save("fussy.py", code)).draw(Dice(0), 30)) == 30
