"""`eval` on test files and whole files, and nodes whose rows do not suit their model."""

import json

import pytest

import swarmnode
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.heldout import pass_at
from swarmnode.types import Prompt, Turn
from tests.data.readers.test_reading import lines
from tests.support.episodes import group_of
from tests.support.models import PUPIL_TASKS
from tests.support.processes import read_metrics, succeed

LONG = {"question": "What is " + "5 and " * 600, "answer": "May"}


def test_pass_at_k_is_the_chance_that_k_of_the_samples_hold_a_right_one():
    groups = [group_of(Prompt.user("?"), [Turn("", True)] * 4, one) for one in ([1, 0, 0, 0], [0] * 4)]
    found = {k: one["accuracy"] for k, one in pass_at(groups, 4).items()}
    assert found == pytest.approx({"1": 1 / 8, "2": 1 / 4, "4": 1 / 2})


def test_every_row_is_asked_and_long_or_trained_rows_are_reported(pupil, save, tmp_path, told):
    drawn = TaskSet(BUILTIN_SWARMS["starter"], [PUPIL_TASKS]).draw(Dice(0), 200)
    rows = list({one.text: {"question": one.text, "answer": one.answer} for one in drawn}.values())
    train, test = save("train.jsonl", lines([LONG, *rows[:5]])), save("test.jsonl", lines(rows[5:25]))
    home = tmp_path / "home"
    status = swarmnode.join(model=pupil, home=home, tasks=train, test_tasks=test, rounds=5, seed=0, threads=1)
    skipped = sum(line["questions_skipped"] for line in read_metrics(home))
    assert status["round"] == 5 and status["questions_skipped"] == skipped > 1
    assert told.text.count("Skipping row 1 of train") == 1

    result = swarmnode.evaluate(home, all=True, samples=4, threads=1)
    assert (result["overall"]["questions"], result["trained_on"], result["skipped"]) == (20, 0, 0)
    passes = [result["pass_at"]["base"][k]["accuracy"] for k in "124"]
    assert passes[0] == pytest.approx(result["base"]) and passes[0] < passes[1] < passes[2]

    mixed, saved = save("mixed.jsonl", lines([*rows[3:12], LONG])), tmp_path / "saved.jsonl"
    flags = "--home", home, "--tasks", mixed, "--all", "--greedy", "--save", saved, "--threads", 1
    result = json.loads(succeed("eval", *flags, "--json"))
    assert (result["overall"]["questions"], result["trained_on"], result["skipped"]) == (9, 3, 1)
    rewards = [json.loads(line)["reward"] for line in saved.read_text().splitlines()]
    assert json.loads(succeed("tasks", "score", mixed, saved, "--json"))["scores"] == rewards
    assert len(rewards) == 18


@pytest.mark.slow
def test_a_node_whose_groups_are_all_flat_says_so(tiny_model, tmp_path, told):
    settings = {"model": tiny_model("llama"), "tasks": "story:5", "max_new_tokens": 2, "threads": 1}
    swarmnode.join(home=tmp_path / "home", rounds=5, **settings)
    assert told.text.count("teach nothing. Most answers are cut off") == 1
    assert "teach nothing" in succeed("status", "--home", tmp_path / "home")
