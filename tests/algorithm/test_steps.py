"""What the algorithm hands to a recipe and to the trainer, and what it reads from a checkpoint."""

import json
import pickle
from dataclasses import replace

import pytest
import torch

from swarmnode.algorithm.ability import Ability
from swarmnode.algorithm.algorithm import AlgorithmState
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.protocol.skills import Skill, rates_from_wire, rates_to_wire
from swarmnode.storage.files import read_as
from swarmnode.swarm.verification import verify
from swarmnode.types import LossInputs, Trainer
from tests.support.episodes import one_round, save_state
from tests.support.swarms import STARTER, ListedSwarm, group_for, success_for

STORY = Skill("story", 1)
TASKS = RecordingTaskSet(STARTER, ["story:1"])
SPY = """
import json
from swarmnode.recipes import Recipe, RolloutGroup

def select(group):
    assert isinstance(group, RolloutGroup) and group.question.level == 1 and group.episodes[0].text
    rates = group.success_rate, group.own_success_rate, group.failing_rate
    with open(__file__ + ".seen", "a") as file:
        print(json.dumps([group.origin, group.is_demonstration, *rates]), file=file)
    return [True] * len(group.episodes)

recipe = Recipe(select=select, demonstrations=4)
"""


def from_peers(swarm, demonstrations):
    first, *others = TASKS.draw(Dice(1), 1 + demonstrations)
    swarm.add(verify(group_for(first), TASKS, "peer").group)
    for question in others:
        swarm.add(verify(success_for(question, rate=0.9), TASKS, "teacher").group)
    return swarm


def test_groups_get_one_step_and_demonstrations_get_steps_of_their_own_at_the_imitation_rate():
    class Recording(Trainer):
        def update(self, steps):
            seen.extend((step.learning_rate, [one[0].origin for one in step.groups]) for step in steps)
            return super().update(steps)

    seen, swarm = [], from_peers(ListedSwarm(1), demonstrations=6)
    rates = {"learning_rate": 0.25, "imitation_rate": 0.5}
    one_round(ScriptedSampler(TASKS, 0), Recording(), swarm, TASKS, role="learn", **rates)
    assert seen == [(0.25, ["peer"]), (0.5, ["teacher"] * 4), (0.5, ["teacher"] * 2)]


def test_a_recipe_sees_the_rates_that_its_page_promises(save, tmp_path):
    swarm = ListedSwarm(1)
    swarm.requests_by_peer = {"peer": {STORY: 0.125}, "other": {STORY: 0.0}}
    from_peers(swarm, demonstrations=1)
    swarm.requests_by_peer = {}  # a group is rated by the request that stood when it arrived
    state, recipe = AlgorithmState(Ability({STORY: (5.0, 10.0)})), save("spy.py", SPY)
    one_round(ScriptedSampler(TASKS, 0), Trainer(), swarm, TASKS, 0, state, role="learn", recipe=recipe)
    seen = [json.loads(line) for line in (tmp_path / "spy.py.seen").read_text().splitlines()]
    assert seen == [["peer", False, None, 0.5, 0.125], ["teacher", True, 0.9, 0.5, None]]


def test_a_recipe_files_loss_reaches_another_process_by_name(save):
    code = "from swarmnode.recipes import *\nrecipe = Recipe(loss=lambda batch: Loss(3 * batch.logprobs))"
    loss = LoadedRecipe(Settings(recipe=save("triple.py", code))).loss
    logprobs = torch.ones(2, requires_grad=True)
    copy = pickle.loads(pickle.dumps(loss))  # noqa: S301
    assert copy(LossInputs(*[logprobs] * 6)).per_token.tolist() == [3, 3]


def test_a_checkpoint_names_its_skills_and_opens_with_fields_that_are_no_longer_kept(tmp_path):
    shown = verify(success_for(TASKS.draw(Dice(0), 1)[0], rate=0.75), TASKS).group
    state, file = AlgorithmState(Ability({STORY: (1.0, 2.0)})), tmp_path / "state.json"
    state.rehearsal.kept.append(shown)
    save_state(file, state)
    stored = json.loads(file.read_text())
    assert stored["ability"] == {"totals": {"story:1": [1.0, 2.0]}}
    stored["rehearsal"]["kept"][0] |= {"unscored": 0, "envelope": None, "own_success_rate": 0.0}
    file.write_text(json.dumps(stored))
    assert read_as(AlgorithmState, file) == state != replace(state, ability=Ability())


@pytest.mark.parametrize(
    "name", ["story", "story:", ":1", "story:01", "story:-1", "story:1:2", "story:\u0661"]
)
def test_a_peers_request_for_what_is_no_skill_is_left_out(name):
    rates = rates_from_wire({name: 0.5, "story:1": 0.25})
    assert rates == {STORY: 0.25} and rates_to_wire(rates) == {"story:1": 0.25}
