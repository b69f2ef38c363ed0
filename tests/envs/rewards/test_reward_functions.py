"""TRL's reward functions on the rows of a file."""

import shutil
from unittest.mock import Mock

import pytest

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.dice import Dice
from swarmnode.envs.rewards.functions import supply
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.inference.rollout import rollout
from swarmnode.protocol.codec import Reason
from swarmnode.storage.blobs import BlobStore
from swarmnode.swarm.organising.rules import manifest_for
from swarmnode.swarm.verification import verify
from swarmnode.types import Turn
from tests.data.readers.test_reading import lines
from tests.support.environments import altered, on_the_wire, play, tasks_of
from tests.support.lab import LOOPBACK, ROOT

EXAMPLE = ROOT / "examples/tasks/rewards.py"
TABLE = "prompt,answer,hint\nDouble 9?,18,\nDouble 2?,none,add\n"


@pytest.fixture
def rewarded(save, store):
    def tasks_of(code, rows=TABLE, chosen="", **flags):
        settings = Settings(reward=save("rewards.py", code) + chosen, **flags)
        entries = entries_for([save("rows.txt", rows)], settings, store)
        return TaskSet(manifest_for("own", bytes(16), entries, settings.rules(), store), (), store)

    return tasks_of


def parts(tasks, text, row=0):
    (task,) = tasks.files()
    return play(tasks, task.question(1, row), text).rewards


def test_parts_are_weighted_and_none_leaves_one_out(rewarded):
    tasks = rewarded(EXAMPLE.read_text())
    assert parts(tasks, "It is 18") == {"right_number": 2, "length": -0.004}
    assert parts(tasks, "It is 18", row=1) == {"length": -0.004}
    assert parts(rewarded(EXAMPLE.read_text(), chosen=":right_number@3"), "18") == {"right_number": 3}


def test_functions_get_the_prompt_and_the_columns_as_trl_gives_them(rewarded):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Double 9?"}]
    rows = [{"prompt": chat, "tests": [1, {"a": 2.5}]}, {"prompt": chat[1:], "extra": "x"}]
    code = f"""
async def same(prompts, completions, tests, extra, **_):
    reply = [{{"role": "assistant", "content": "Hi"}}]
    return [(prompts, completions, tests, extra) == ([{chat}], [reply], [[1, {{"a": 2.5}}]], [None])]
def helper(text): ...
"""
    assert parts(rewarded(code, lines(rows)), "Hi") == {"same": 1}
    code = (
        "def same(prompts, completions, n, **_): return [[prompts, completions, n] == [['7'], ['Hi'], [9]]]"
    )
    assert parts(rewarded(code, "prompt,n\n7,9\n"), "Hi") == {"same": 1}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def helper(text): ...", "has no function like"),
        ("def f(completions, solution, **_): return [1]", "row 1 of rows.*solution"),
        ("def f(completions, **_): return 1", "must return a finite number or None"),
        ("def f(completion_ids, **_): return [len(completion_ids)]", "differs between nodes"),
        ("import random\ndef f(completions, **_): return [random.random()]", "two rewards"),
        ("import absent_package", "absent_package"),
    ],
)
def test_a_file_that_cannot_work_is_refused_before_training(rewarded, code, message):
    with pytest.raises(SwarmnodeError, match=message):
        rewarded(code)


ECHO = """
from decimal import Decimal
from math import inf, nan
def f(completions, **_):
    if "np." in completions[0]: import numpy as np
    if "torch." in completions[0]: import torch
    return eval(completions[0][1:]) if completions[0].startswith("=") else [0]
def other(completions, **_): return [1]
"""


@pytest.mark.slow
def test_any_kind_of_number_is_a_reward_and_nothing_else_is(rewarded, told):
    tasks = rewarded(ECHO, chosen=":f@2,other", reward_seconds=120)
    numbers = (
        "[True]",
        "(1,)",
        "[Decimal(1)]",
        "(x for x in [1])",
        "np.ones(1)",
        "[np.bool_(1)]",
        "np.ones((1, 1))",
    )
    for result in (*numbers, "torch.ones(1, requires_grad=True)", "[torch.ones(1).bfloat16()]"):
        assert parts(tasks, f"={result}") == {"f": 2, "other": 1}, result
    assert parts(tasks, "=[-5e11]")["f"] == -1e12 and parts(tasks, "=[None]") == {"other": 1}
    too_large = "[nan]", "[inf]", "[-1e308]", "[10**400]", "[6e11]", "torch.tensor([nan])"
    no_numbers = "['1']", "'1'", "b'1'", "{1: 0}", "[1j]", "[[1]]", "np.array(['1'])", "[object()]"
    for result in (*too_large, *no_numbers, "None", "[]", "[1, 1]", "[np.ones(2)]", "torch.tensor(1)"):
        with pytest.raises(Unscorable, match="from -1e12 to 1e12"):
            parts(tasks, f"={result}")
    assert "gave no score, so the answer is left out" in told.text


def test_async_functions_share_one_event_loop(rewarded):
    code = "import asyncio\nloops = set()\nasync def f(completions, **_):\n"
    code += "  loops.add(asyncio.get_running_loop())\n  return [len(loops)]"
    assert parts(rewarded(code), "Hi") == {"f": 1}


@pytest.mark.slow
def test_a_function_that_hangs_gives_no_score(rewarded, told):
    code = "def f(completions, **_):\n  while completions == ['hang']: pass\n  return [5]"
    tasks = rewarded(code, reward_seconds=2)
    with pytest.raises(Unscorable):
        parts(tasks, "hang")
    assert "more than 2 s" in told.text and parts(tasks, "go") == {"f": 5}


def test_a_member_runs_only_the_pinned_file_and_only_once_it_was_named(rewarded, store, save, tmp_path):
    manifest, theirs = rewarded(EXAMPLE.read_text()).manifest, BlobStore(tmp_path / "member")
    theirs.folder.mkdir()
    shutil.copy(store.path(manifest.tasks[0].file), theirs.folder)
    supply(save("edited.py", EXAMPLE.read_text() + "# edited"), theirs)
    assert "`--reward rewards.py`" in str(TaskSet(manifest, (), theirs).missing["rows"])
    supply(save("windows.py", EXAMPLE.read_text().replace("\n", "\r\n")), theirs)
    assert parts(TaskSet(manifest, (), theirs), "18")["right_number"] == 2
    assert b"def " not in manifest.encode()


def test_two_nodes_train_on_each_others_rewards_outside_0_to_1(lab, tiny_model, save):
    code = "def size(completions, **_): return [2.0 + len(completions[0])]\n"
    code += "def spaces(completions, **_): return [-completions[0].count(' ')]\n"
    reward = "--reward", save("rewards.py", code)
    rules = "--tasks", ROOT / "examples/tasks/parcels.csv", "--max-new-tokens", 4, "--listen", LOOPBACK
    invite = lab.create("a", *rules, *reward)
    flags = "--model", tiny_model("llama"), "--threads", 1, "--eval-every", 0
    lab.command("a", "join", *flags)
    lab.command("b", "join", invite, *flags, *reward)
    lab.exchange("a", "b", seconds=240)
    for name in "ab":
        line = lab.metrics(name)[0]
        assert line["reward_parts"]["size"] > 2 and line["reward_parts"]["spaces"] < 0
        assert line["reward_local"] == pytest.approx(sum(line["reward_parts"].values()))
        assert lab.status(name)["rejected"].keys() <= {"duplicate", "over_share"}


def test_a_tables_padding_is_dropped_and_a_column_that_is_not_all_numbers_is_named(rewarded, told):
    code = (
        "def same(completions, n, hint, **rest): return [(n, hint, '' in rest) == (['18'], ['add'], False)]"
    )
    assert parts(rewarded(code, "prompt;n;hint;\nA?;18;add ;\nB?;3,5;;\n"), "Hi") == {"same": 1}
    assert "the column 'n' is text, and not numbers, because it has '3,5'" in told.text


SHORTEST = """
def shortest(completions, **_):
    assert "boom" not in completions
    return [None if "skip" in one else float(len(one) == min(map(len, completions))) for one in completions]
"""


def test_a_group_is_scored_at_once_and_a_peer_finds_the_same_rewards(rewarded):
    tasks = rewarded(SHORTEST, "prompt\nOne?\nTwo?\n")
    question, texts = tasks.draw(Dice(0), 1)[0], ["longer", "boom", "skip", "long enough"]
    sampler = Mock(
        spec=["sample", "version"], version=0, sample=lambda *_: [[Turn(text, True) for text in texts]]
    )
    (group,) = rollout(sampler, tasks, [question], 4, None, 0)
    assert (group.rewards, group.unscored) == ([1, 0], 2)
    sent = on_the_wire(*group.episodes)
    assert verify(sent, tasks).group.rewards == [1, 0]
    assert verify(altered(sent, 1, reward=1.0), tasks).reason == Reason.FALSE_REWARD


def test_each_function_gets_text_or_messages_as_it_reads_them(rewarded):
    code = """
def text(completions, **_):
    return [float("Hi" in one) for one in completions]
def chat(prompts, completions, **_):
    return [float(prompts[0][0]["role"] == "system" and one[0]["role"] == "assistant") for one in completions]
def forgiving(completions, **_):
    try:
        return [len(one[0]["content"]) for one in completions]
    except TypeError:
        return [0] * len(completions)
"""
    assert parts(rewarded(code, system_prompt="Be brief."), "Hi!") == {"text": 1, "chat": 1, "forgiving": 3}


def test_a_function_sees_every_call_and_result(rewarded, save):
    tools = save("kit.py", 'def day() -> str:\n    """The day."""\n    return "Monday"\n')
    call = {"type": "function", "function": {"name": "day", "arguments": {}}}
    expected = [
        {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "name": "day", "content": "Monday"},
        {"role": "assistant", "content": "Monday."},
    ]
    code = f"def seen(completions, **_): return [one == {expected} for one in completions]"
    tasks = rewarded(code, lines([{"prompt": [{"role": "user", "content": "Day?"}]}]), tools=[tools])
    question = tasks.files()[0].question(1, 0)
    assert play(tasks, question, 'Wait.\n<tool_call>{"name": "day"}</tool_call>', "Monday.").reward == 1


def test_a_reward_file_may_import_from_its_package(store, save):
    save("kit/__init__.py", ""), save("kit/sizes.py", "LIMIT = 7")
    file = save(
        "kit/rewards.py",
        "from .sizes import LIMIT\ndef f(completions, **_): return [LIMIT] * len(completions)",
    )
    assert parts(tasks_of(store, save("rows.csv", TABLE), reward=file), "Hi") == {"f": 7}
