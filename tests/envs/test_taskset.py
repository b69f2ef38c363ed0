import hashlib
from dataclasses import replace

import pytest

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import STARTER_TASKS
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import TaskEntry
from tests.support.swarms import STARTER

QUESTION = replace(STARTER_TASKS["arithmetic"].question(1, 0), answer="12")


@pytest.mark.parametrize(
    ("style", "text", "reward"),
    [
        *[("short", text, 1) for text in ("12", " 12", " 12.", " 12 \n", "It is 12")],
        *[
            ("short", text, 0)
            for text in ("", "-12", "120", "1 2", "12 13", "6+6", "12 is wrong", "not 12", "\n12")
        ],
        ("short", "12\nor 13", 0),
        ("short", "\uff11\uff12", 0),
        ("short", "<answer>12</answer>", 0),
        ("reasoning", "6 + 6 is 12, not 13.\n<answer> 12 </answer>\n", 1),
        ("reasoning", "12", 0),
        ("reasoning", "<answer>12", 0),
        ("reasoning", "</answer><answer>12", 0),
        ("reasoning", "<answer>11</answer><answer>12</answer>", 0),
        ("reasoning", "<answer>12</answer> and buy this", 0),
        ("reasoning", "12 <answer>-12</answer>", 0),
    ],
)
def test_each_format_finds_one_asserted_answer(style, text, reward):
    tasks = TaskSet(STARTER.model_copy(update={"answer_format": style}))
    assert tasks.score(QUESTION, text, finished=True) == reward
    assert tasks.score(QUESTION, text, finished=False) == 0


def test_training_never_draws_a_held_out_question():
    tasks = TaskSet(STARTER, ["sequence:1"])
    held_out = tasks.held_out(150)
    assert len({question.text for question in held_out}) == 150
    assert tasks.held_out(20) == held_out[:20]
    assert not {q.text for q in held_out} & {q.text for q in tasks.draw(Dice(0), 5000)}


def test_a_selection_narrows_drawing_but_not_rebuilding():
    tasks = TaskSet(STARTER, ["Swaps:2-3", "swaps:5", "story:1"])
    drawn = {(question.task, question.level) for question in tasks.draw(Dice(0), 300)}
    assert drawn == {("swaps", 2), ("swaps", 3), ("swaps", 5), ("story", 1)}
    for question in TaskSet(STARTER).draw(Dice(1), 30):
        assert tasks.rebuild(question.ref) == question


def test_weights_set_how_often_a_task_is_drawn():
    tasks = TaskSet(STARTER, ["swaps:1@3", "swaps:2", "story"])
    assert [(entry.levels[-1], entry.weight) for entry in tasks.drawn] == [(2, 3), (5, 1)]
    assert 260 < sum(question.task == "swaps" for question in tasks.draw(Dice(0), 400)) < 340


def test_what_is_drawn_never_changes():
    tasks = TaskSet(STARTER)
    texts = "".join(question.text for question in tasks.draw(Dice(0), 200) + tasks.held_out(5))
    assert hashlib.sha256(texts.encode()).hexdigest()[:16] == "54b572e8594da6eb"


@pytest.mark.parametrize(
    "selection", ["chess", "swaps:0", "swaps:4-9", "swaps:3-2", "swaps:x", "starter:6", "swaps@0", "swaps@x"]
)
def test_a_bad_selection_is_explained(selection):
    with pytest.raises(SwarmnodeError, match=selection):
        TaskSet(STARTER, [selection])


def test_tasks_that_this_release_lacks_are_left_out():
    entries = (
        TaskEntry(id="chess", version=1, levels=(1,)),
        TaskEntry(id="swaps", version=2, levels=(1,)),
        TaskEntry(id="story", version=1, levels=(1,)),
    )
    tasks = TaskSet(STARTER.model_copy(update={"tasks": entries}))
    assert list(tasks.missing) == ["chess", "swaps"]
    assert set(map(str, tasks.missing.values())) == {"upgrade swarmnode"}
    assert {question.task for question in tasks.draw(Dice(0), 20)} == {"story"}
