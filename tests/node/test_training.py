"""The round and the loop around it, with a scripted policy."""

import math
import random
from dataclasses import replace

import pytest

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import StepFailed, SwarmnodeError
from swarmnode.eval.heldout import estimate, summarise
from swarmnode.node.run_end import RunEnd
from swarmnode.node.train_loop import TrainLoop
from swarmnode.node.training import Training
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.types import Question, Trainer, Turn
from tests.support.episodes import one_round
from tests.support.processes import read_metrics
from tests.support.swarms import STARTER, ListedSwarm, own_group

TASKS = TaskSet(STARTER)


class AlwaysWrong(Trainer):
    version = 0

    def __init__(self, failing_steps=()):
        self.prompts, self.batches, self._failing_steps = [], [], failing_steps

    def sample(self, prompts, count, max_new_tokens, seed, greedy=False):
        self.prompts.append(prompts)
        return [[Turn(" no idea", True)] * count for _ in prompts]

    def update(self, steps):
        self.batches.append([group for step in steps for group in step.groups])
        if len(self.batches) in self._failing_steps:
            raise StepFailed("the loss is nan")
        return super().update(steps)


def with_groups(count):
    return ListedSwarm(1, [replace(own_group(number), origin="friend") for number in range(count)])


def train(folder, policy):
    settings = Settings(rounds=6, eval_every=3)
    loop = TrainLoop(policy, policy, LoadedRecipe(settings), settings, 0)
    Training(
        loop, settings, Home(folder), ListedSwarm(), lambda: TASKS, lambda _: None, RunEnd(settings)
    ).run()


def play(policy, swarm, number=0, tasks=TASKS, **settings):
    return one_round(policy, policy, swarm, tasks, number, **settings).as_json()


def test_peers_groups_are_trained_on_once_and_never_raise_the_local_reward():
    policy, swarm = AlwaysWrong(), with_groups(5)
    lines = [play(policy, swarm, n, local=2, external=3) for n in range(3)]
    assert [(line["groups_local"], line["groups_external"]) for line in lines] == [(2, 3), (2, 2), (2, 0)]
    assert [line["reward_local"] for line in lines] == [0, 0, 0]
    assert len({group[0].episode.prompt for batch in policy.batches for group in batch if group}) == 5
    assert len(swarm.shared) == 6


def test_a_lone_node_samples_the_whole_batch():
    line = play(AlwaysWrong(), ListedSwarm(), local=2, external=3)
    assert (line["groups_local"], line["groups_external"]) == (5, 0)


def test_a_failed_step_is_reported_and_tried_again_on_other_questions(tmp_path, caplog):
    policy = AlwaysWrong(failing_steps={2, 3, 4, 5, 7})
    train(tmp_path, policy)
    assert caplog.text.count("the loss is nan") == 5
    assert policy.prompts[2] != policy.prompts[3]
    assert [line["round"] for line in read_metrics(tmp_path)] == [1, 2, 3, 4, 5, 6]
    assert [line["round"] for line in read_metrics(tmp_path) if "heldout" in line] == [3, 6]


def test_steps_that_keep_failing_end_the_node_and_their_weights_are_not_saved(tmp_path):
    with pytest.raises(SwarmnodeError, match="Round 3 failed 5 times: the loss is nan"):
        train(tmp_path, AlwaysWrong(failing_steps=range(3, 100)))
    assert not Checkpoints(Home(tmp_path).checkpoints).exist()


def test_the_interval_is_wilsons_and_samples_that_agree_do_not_narrow_it():
    assert estimate([1] * 10 + [0] * 40, 1)["interval"] == pytest.approx([0.1124, 0.3304], abs=1e-4)
    assert estimate([1] * 10 + [0] * 40, 8) == estimate([1] * 10 + [0] * 40, 1)
    assert estimate([0] * 50, 4)["interval"] == pytest.approx([0, 0.0714], abs=1e-4)


def test_the_interval_covers_the_truth_about_95_times_in_100():
    rng, covered = random.Random(0), 0
    for _ in range(500):
        chances = [rng.betavariate(0.5, 1.5) for _ in range(50)]
        low, high = estimate([sum(rng.random() < p for _ in range(4)) / 4 for p in chances], 4)["interval"]
        covered += low <= 0.25 <= high
    assert 460 <= covered <= 490


def test_the_best_constant_is_chosen_for_each_task():
    questions = [
        Question(task, 1, int(answer), 0, "?", answer)
        for task, answer in zip("aaabbb", "112345", strict=True)
    ]
    scores = {"sampled": [0.5] * 6, "greedy": [1.0] * 6}
    result = summarise(questions, 2, scores, scores)
    assert math.isclose(result["tasks"]["a"]["constant"], 2 / 3) and result["constant"] == 0.5
    assert (result["levels"]["1"]["constant"], result["levels"]["2"]["constant"]) == (1, 0)
