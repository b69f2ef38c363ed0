"""A researcher's recipe, from a file or an entry point."""

import ast
import json
from statistics import fmean

import pytest

import swarmnode
from swarmnode import recipes
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.algorithm.recipe import RatedGroup
from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.types import Prompt, Turn
from tests.support.episodes import group_of, learn
from tests.support.lab import ROOT
from tests.support.models import PUPIL_TASKS, load_policy
from tests.support.processes import read_metrics, run, succeed
from tests.support.simulations import play

EXAMPLE, RAFT = ROOT / "examples/recipes/dr_grpo.py", ROOT / "examples/recipes/raft.py"
GROUP = group_of(Prompt.user("?"), [Turn(" 4", True), Turn(" 5", True)], [1, 0])
HEADER = "from swarmnode.recipes import *\n"


@pytest.mark.parametrize("example", [EXAMPLE, RAFT], ids=lambda path: path.stem)
def test_an_example_is_short_and_imports_only_public_names(example):
    text = example.read_text()
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    ours = [node for node in imports if "swarmnode" in ast.unparse(node)]
    assert len(text.splitlines()) < 40 and [node.module for node in ours] == ["swarmnode.recipes"]
    assert {name.name for name in ours[0].names} <= set(recipes.__all__)


def test_the_example_trains_a_node(pupil, tmp_path):
    settings = {"tasks": PUPIL_TASKS, "learning_rate": 2e-3, "seed": 0, "threads": 1}
    swarmnode.join(model=pupil, home=tmp_path, recipe=EXAMPLE, rounds=30, **settings)
    lines = read_metrics(tmp_path)
    assert lines[0]["recipe_metrics"] == {"weight": 1.0} and lines[0]["clipped"] == 0
    assert (
        sum(line["reward_local"] for line in lines[-3:])
        > sum(line["reward_local"] for line in lines[:3]) + 0.5
    )


def test_raft_imitates_right_answers_only_and_a_model_learns_by_it(pupil, tmp_path):
    recipe, turns = LoadedRecipe(Settings(recipe=RAFT)), [Turn(" 4", True), Turn(" 5", True)]
    for rewards, kept in (([1, 0], [" 4"]), ([1, 1], [" 4", " 5"]), ([0, 0], [])):
        weighted = recipe.weigh(RatedGroup.of(group_of(Prompt.user("?"), turns, rewards)))
        assert [(one.episode.text, one.advantage) for one in weighted] == [(text, 1) for text in kept]
    scenario = f"model = '{pupil}'\ntasks = '{PUPIL_TASKS}'\nmax_new_tokens = 5\nlearning_rate = 2e-3\n"
    lines, _ = play(tmp_path, f"{scenario}recipe = '{RAFT}'\nnodes = 1\nrounds = 30")
    rewards = [line["reward_local"] for line in lines]
    assert fmean(rewards[-5:]) > 0.75 > 0.4 > fmean(rewards[:3])
    assert all(line["loss"] > 0 and line["clipped"] is None for line in lines)  # its own loss, not GRPO's


def test_a_scenario_takes_the_example_and_will_not_resume_under_an_edited_one(pupil, save, tmp_path):
    mine = save("mine.py", EXAMPLE.read_text())
    text = f"model = '{pupil}'\ntasks = '{PUPIL_TASKS}'\nnodes = 3\nrounds = 3\narms.mine.recipe = '{mine}'"
    command = "simulate", save("scenario.toml", text), "--out", tmp_path / "out"
    succeed(*command)
    last = json.loads((tmp_path / "out/runs/mine/seed-0/rounds.jsonl").read_text().splitlines()[-1])
    assert 0 < last["groups_external"] <= 8 and last["recipe_metrics"]["weight"] < 1
    save("mine.py", EXAMPLE.read_text().replace("0.1", "0.2"))
    assert "differs from this one in: a recipe's file" in run(*command, "--rounds", 4).stderr


def test_an_entry_point(save, tmp_path, monkeypatch):
    save(
        "own_recipe.py",
        HEADER + "flip = Recipe(advantages=lambda group: [-r for r in group.rewards], external=7)",
    )
    save("own_pack-1.dist-info/METADATA", "Name: own-pack\nVersion: 1\n")
    save("own_pack-1.dist-info/entry_points.txt", "[swarmnode.recipes]\nflip = own_recipe:flip\n")
    monkeypatch.syspath_prepend(tmp_path)
    recipe = LoadedRecipe(Settings(recipe="flip"))
    assert ([one.advantage for one in recipe.weigh(RatedGroup.of(GROUP))], recipe.intake.groups) == (
        [-1, 0],
        7,
    )
    with pytest.raises(SwarmnodeError, match="Choose from default, rl, groups, sapo, flip"):
        LoadedRecipe(Settings(recipe="flop"))


@pytest.mark.parametrize(
    ("settings", "groups", "guarded"),
    [
        ({}, 12, True),
        ({"recipe": "sapo"}, 4, False),
        ({"recipe": "sapo", "guards": "on", "external": 0}, 0, True),
        ({"recipe": EXAMPLE}, 8, True),
        ({"role": "contribute", "guards": "off"}, 0, False),
    ],
)
def test_defaults_follow_the_recipe_and_flags_win(settings, groups, guarded):
    assert (LoadedRecipe(Settings(**settings)).intake.groups, Settings(**settings).guarded) == (
        groups,
        guarded,
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "must define `recipe = Recipe"),
        ("import nothing_like_it", r"ModuleNotFoundError in mine\.py, line 2"),
        ("recipe = (", r"SyntaxError.*line 2"),
        ("recipe = Recipe(api=2)", "written for api 2"),
        ("recipe = Recipe(external=-1)", "`external` must be"),
        ("recipe = Recipe(select=lambda group: 1 / 0)", r"ZeroDivisionError in mine\.py, line 2"),
        ("recipe = Recipe(select=lambda group: [True])", "one value for each episode"),
        ("recipe = Recipe(advantages=lambda group: [1, float('nan')])", "not finite"),
        ("recipe = Recipe(loss=lambda batch: batch.logprobs)", "must return a Loss"),
        ("recipe = Recipe(loss=lambda batch: Loss(batch.logprobs.sum()))", "one value for each token"),
        ("recipe = Recipe(loss=lambda batch: Loss(batch.old_logprobs))", "does not depend on `logprobs`"),
    ],
)
def test_a_mistake_is_explained(code, message, save, tiny_model):
    with pytest.raises(SwarmnodeError, match=f"Cannot use the recipe .*{message}"):
        learn(load_policy(tiny_model("llama")), [GROUP], save("mine.py", HEADER + code))
