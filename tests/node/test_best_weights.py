"""The weights of the best held-out check survive, and a clearly worse model returns to them."""

import random

import pytest
import torch

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.regression import RegressionDetector
from swarmnode.node.run_end import RunEnd
from swarmnode.node.train_loop import LoopState, TrainLoop
from swarmnode.node.training import Training
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.types import Trainer, Turn
from tests.benchmarks.rollback import rates
from tests.support.episodes import save_state
from tests.support.models import PUPIL_TASKS, load_policy
from tests.support.swarms import STARTER, ListedSwarm

# A reply is a skill and a die. Questions differ far more in reward than skills do.
REWARD = """
from pathlib import Path

def reward(completions, answer, **_):
    replies = [text.split()[-2:] if "skill" in text else (0, 0) for text in completions]
    scale = float(Path(__file__).with_name("scale").read_text())
    return [
        None if skill == "mute" else scale * float(skill) + float(die) + 100 * int(truth)
        for (skill, die), truth in zip(replies, answer)
    ]
"""


class Skilled(Trainer):
    """Its weights are one number. It fails to get a score on the share `mute` of the questions."""

    version, skill, kept, mute = 0, 0.0, None, 0.0

    def sample(self, prompts, count, max_new_tokens, seed, greedy=False):
        rng = random.Random(self.skill)
        skills = ["mute" if place < self.mute * len(prompts) else self.skill for place in range(len(prompts))]
        return [[Turn(f" skill {skill} {rng.random()}", True) for _ in range(count)] for skill in skills]

    def mark_good(self):
        self.kept = self.skill

    def roll_back(self):
        self.skill = self.kept

    def swap_with_good(self):
        self.skill, self.kept = self.kept, self.skill


def loop_of(sampler, trainer, **settings):
    settings = Settings(**{"eval_questions": 20} | settings)
    return TrainLoop(sampler, trainer, LoadedRecipe(settings), settings, 0)


@pytest.fixture
def tasks(task_set, save):
    save("scale", "1")
    rows = save("quiz.csv", "question,answer\n" + "".join(f"Say {n}.,{n}\n" for n in range(400)))
    return task_set(rows, reward=save("reward.py", REWARD))


def check(loop, tasks, skill, mute=0.0):
    """Returns the round that the model went back to, and the weights that are kept."""
    loop.trainer.skill, loop.trainer.mute = skill, mute
    found = loop.check(tasks)
    loop.round += 1
    return found.rolled_back_to, loop.trainer.kept


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.1, 0.7, 0.4], "good good bad"),
        ([0.1, 0.1, 0.2, 0.8, 0.6], "good good good good bad"),
        ([0.5, 0.58, 0.4], "good good bad"),  # 0.4 is within the noise of the mean of the first two
        ([0.8, 0.78, 0.76, 0.72, 0.68, 0.64], "good unclear unclear unclear unclear bad"),
    ],
)
def test_neither_early_scores_nor_a_slow_slide_lower_the_bar(scores, expected):
    detector = RegressionDetector()
    assert [detector.verdict("same", 80, *one) for one in enumerate(scores)] == expected.split()
    assert detector.good_round == scores.index(max(scores))


@pytest.mark.parametrize("kind", ["right or wrong", "reward function"])
def test_noise_rarely_causes_a_rollback_and_a_collapse_always_does(kind):
    false, _, collapses = rates(random.Random(1), 80, kind, runs=30)
    assert false <= 0.01 and collapses == 1


def test_a_task_with_a_reward_function_rolls_back(tasks):
    loop = loop_of(*[Skilled()] * 2)
    found = [check(loop, tasks, skill) for skill in (-3, 2, 1.9, 1)]
    assert found == [(None, -3), (None, 2), (None, 2), (1, 2)] and loop.trainer.skill == 2


def test_a_check_with_many_unscored_episodes_proves_nothing(tasks, told):
    loop = loop_of(*[Skilled()] * 2)
    found = [check(loop, tasks, *one) for one in [(2,), (9, 0.3), (-9, 0.3), (2.5, 0.05), (1, 0.05)]]
    assert found == [(None, 2), (None, 2), (None, 2), (None, 2.5), (3, 2.5)]
    assert told.text.count("Only 70% of the held-out episodes could be scored") == 2


def test_a_scorer_that_turns_stricter_does_not_hold_the_model_back_for_ever(tasks, save):
    loop = loop_of(*[Skilled()] * 2)
    check(loop, tasks, 4)
    save("scale", "0.25")
    assert [check(loop, tasks, skill) for skill in (8, 8)] == [(0, 4), (None, 8)]


def test_without_guards_the_best_weights_are_kept_for_when_they_are_on(tasks, tmp_path):
    loop = loop_of(*[Skilled()] * 2, guards="off")
    assert [check(loop, tasks, skill) for skill in (0, 3, 1)] == [(None, 0), (None, 3), (None, 3)]
    save_state(tmp_path / "state.json", loop.state)
    resumed = loop_of(loop.sampler, loop.trainer, eval_questions=30)
    resumed.round, resumed.state = loop.round, read_as(LoopState, tmp_path / "state.json")
    assert check(resumed, tasks, 1) == (1, 3)


def test_an_earlier_releases_state_loads_and_its_kept_weights_set_the_bar(tasks, tmp_path):
    stored = {"questions": "ab12", "recent": [0.05, 0.9], "best": 0.475, "good_round": 7}
    write_record(tmp_path / "student.json", {"lengths": [3], "watchdog": stored})
    loop = loop_of(*[Skilled()] * 2)
    loop.round, loop.state, loop.trainer.kept = 9, read_as(LoopState, tmp_path / "student.json"), 3
    assert [check(loop, tasks, skill) for skill in (1, 4)] == [(7, 3), (None, 4)]


def test_new_best_weights_are_saved_at_once(tasks, tmp_path):
    loop, home, saved = loop_of(*[Skilled()] * 2, rounds=3, eval_every=2), Home(tmp_path / "home"), []

    def on_round(_metrics):
        loop.trainer.skill += 1
        saved.append(Checkpoints(home.checkpoints).newest_round())

    home.make()
    Training(loop, loop.settings, home, ListedSwarm(), lambda: tasks, on_round, RunEnd(loop.settings)).run()
    assert saved == [None, None, 2]


def test_a_real_model_that_collapses_as_the_questions_change_returns_to_its_best_weights(pupil):
    tasks, policy = TaskSet(STARTER, [PUPIL_TASKS]), load_policy(pupil)
    loop = loop_of(policy.sampler, policy.trainer, eval_questions=100, max_new_tokens=4)
    loop.check(tasks)
    best = [one.detach().clone() for one in policy.model.trainable.values()]
    with torch.no_grad():
        for parameter in policy.model.trainable.values():
            parameter += torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    loop.round, loop.settings = 5, loop.settings.model_copy(update={"eval_questions": 200})
    assert loop.check(tasks).rolled_back_to == 0
    assert all(map(torch.equal, best, policy.model.trainable.values()))


@pytest.mark.parametrize(
    ("best_round", "round", "lost", "prefers_best"),
    [(20, 40, 2, False), (20, 21, 2, True), (20, 400, 8, True), (0, 40, 1, True)],
)
def test_later_weights_are_the_result_unless_they_are_lower_by_more_than_the_noise(
    best_round, round, lost, prefers_best
):
    detector, best = RegressionDetector(), [1.0] * 60 + [0.0] * 20
    detector.verdict("same", 80, best_round, 0.75, best)
    later = [0.0] * (4 + lost) + best[4 + lost : -4] + [1.0] * 4
    assert detector.prefers_best(round, later) == prefers_best
