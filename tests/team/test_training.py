"""A real trainer and algorithm as members of a team."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from swarmnode.algorithm.file_answers import FileAnswers
from swarmnode.algorithm.grpo import clipped_loss
from swarmnode.envs.dice import Dice
from swarmnode.errors import StepFailed
from swarmnode.team.member import TeamMember
from swarmnode.types import Episode, Loss, Prompt, TeamShare, TrainStep, Turn, WeightedEpisode
from tests.support.models import load_policy
from tests.support.teams import exchange


def lesson(answer, is_supervised, loss=clipped_loss):
    episode = Episode(None, Prompt.user("Which month?"), (Turn(answer, True),), {})
    return TrainStep([[WeightedEpisode(episode, 1.0)]], loss, 1e-3)._replace(is_supervised=is_supervised)


class Learner:
    def __init__(self, name, folder):
        self.trainer = load_policy(folder).trainer
        self.start = self.trainer.latest_weights()
        # After a slow sync, a member puts off reading its next steps. With a still clock, no sync is slow.
        self.member = TeamMember(name, self.start, clock=lambda: 0.0)
        self.trainer.join(self.member)
        self.trainer.sync_with_team()

    def change(self):
        self.trainer.sync_with_team()
        return self.trainer.latest_weights() - self.start


@pytest.fixture
def pair(tiny_model):
    a, b = (Learner(name, tiny_model("llama")) for name in "ab")
    exchange(a, b)
    return a, b


@pytest.mark.parametrize("is_supervised", [False, True])
def test_a_pair_takes_the_sum_of_the_steps_that_each_would_take_alone(pair, tiny_model, is_supervised):
    alone = []
    for learner, answer in zip(pair, ("May", "June"), strict=True):
        lone = Learner("lone", tiny_model("llama"))
        for one in (learner, lone):
            one.trainer.update([lesson(answer, is_supervised)])
        alone.append(lone.change())
    exchange(*pair)
    assert np.abs(sum(alone)).max() > 1e-4
    for learner in pair:
        np.testing.assert_allclose(learner.change(), sum(alone), atol=1e-7)


@pytest.mark.parametrize(("is_supervised", "gain"), [(False, 4), (True, 8)])
def test_a_large_team_raises_its_rate_only_so_far(tiny_model, is_supervised, gain):
    large, lone = (Learner(name, tiny_model("llama")).trainer for name in ("large", "lone"))
    large.join(SimpleNamespace(share=TeamShare(size=64), sync=lambda *_: None))
    start = lone.latest_weights()
    for trainer in (large, lone):
        trainer.update([lesson("May", is_supervised)])
    changes = [np.abs(trainer.latest_weights() - start).max() for trainer in (large, lone)]
    assert changes[0] / changes[1] == pytest.approx(gain, rel=0.01)


def test_members_that_imitate_are_checked_on_the_same_average(pair):
    for _ in range(3):
        for learner, answer in zip(pair, ("May", "June"), strict=True):
            learner.trainer.update([lesson(answer, True)])
            learner.trainer.sync_with_team()
        exchange(*pair)
        assert all(learner.change().any() for learner in pair)
    for learner, answer in zip(pair, ("May", "June"), strict=True):
        learner.trainer.update([lesson(answer, True)] * 8)
    ours, theirs = (
        np.concatenate([one.ravel() for one in x.trainer.adapter_weights().values()]) for x in pair
    )
    assert np.abs(ours - theirs).max() < np.abs(pair[0].change() - pair[1].change()).max() / 100


def test_a_failed_update_does_not_take_back_what_the_team_has_learned(pair):
    a, b = pair
    b.trainer.update([lesson("June", True)])
    exchange(a, b)
    broken = lesson("May", True, lambda batch: Loss(batch.logprobs * torch.nan, {}))
    with pytest.raises(StepFailed):
        a.trainer.update([lesson("May", True), broken])
    a.trainer.sync_with_team()
    exchange(a, b)
    assert np.dot(a.change(), b.change()) > 0
    np.testing.assert_allclose(a.change(), b.change(), atol=1e-7)


def test_a_rollback_gives_every_member_the_best_weights(pair):
    a, b = pair
    a.trainer.mark_good()
    for learner in pair:
        learner.trainer.update([lesson("May", True)] * 2)
    exchange(a, b)
    assert b.change().any()
    a.trainer.roll_back()
    exchange(a, b)
    assert not a.change().any() and not b.change().any()
    assert not any(one.any() for name, one in b.trainer.adapter_weights().items() if "lora_B" in name)


def test_members_share_a_files_rows_without_gaps_or_overlaps(task_set, save):
    tasks = task_set(
        save("rows.csv", "question,answer\n" + "".join(f"Row {n}?,{n % 7}\n" for n in range(400)))
    )

    def first_pass(team):
        answers, rows = FileAnswers(), []
        while not answers.has_seen_every_row(tasks) or not answers.files:
            rows += [one.question.text for one in answers.draw(64, tasks, Dice("a"), team)[0]]
        return rows

    slices = [
        first_pass(TeamShare(start, width)) for start, width in ((0, 0.5), (0.5, 0.375), (0.875, 0.125))
    ]
    whole = first_pass(None)
    assert sorted(row for rows in slices for row in rows) == sorted(whole)
    assert [len(rows) / len(whole) for rows in slices] == pytest.approx([0.5, 0.375, 0.125], abs=0.04)
    late = first_pass(TeamShare(0, 0.5, steps=25))
    assert set(late) < set(slices[0]) and len(late) == pytest.approx(len(slices[0]) / 2, abs=8)
