"""A contributor behind --endpoint buys only what its swarm uses."""

from types import SimpleNamespace

import pytest

from swarmnode.node.sampling_credit import SamplingCredit
from swarmnode.storage.records import RoundMetrics
from tests.support.contributors import Doubler, write_quiz
from tests.support.lab import LOOPBACK

TWELVE = RoundMetrics(demonstrations_made=12)


def rounds_allowed(credit, played=TWELVE):
    count = 0
    while credit.allows_a_round():
        credit.spend_on(played)
        count += 1
    return count


@pytest.fixture
def world():
    world = SimpleNamespace(taught=100, learners=0, peers=1, now=0.0, is_taken_up=lambda: True)
    world.credit = SamplingCredit(world, 8, lambda: world.now)
    return world


def test_use_refills_the_credit_and_fetching_alone_does_not(world):
    assert rounds_allowed(world.credit) == 4
    world.now += 10**6
    assert rounds_allowed(world.credit) == 0
    world.taught += 19
    assert rounds_allowed(world.credit) == 2
    world.taught += 10**9
    assert rounds_allowed(world.credit) == 4


def test_a_useless_round_waits_for_a_learner(world):
    assert rounds_allowed(world.credit, RoundMetrics(groups_local=4, groups_flat=4)) == 1
    world.learners = 1
    assert rounds_allowed(world.credit) == 2


def test_completions_that_are_no_use_cost_credit_and_are_tried_ever_more_rarely(world):
    flat, world.learners = RoundMetrics(groups_local=4, groups_flat=4), 1
    assert rounds_allowed(world.credit, flat) == 12
    tried = []
    for world.now in range(1, 1000):
        tried += [world.now] * rounds_allowed(world.credit, flat)
    assert tried == [30, 90, 210, 450, 930]


@pytest.mark.parametrize("wrong_one_in", [1, 4], ids=["always right", "mostly right"])
def test_alone_it_buys_nothing_and_beside_a_pupil_at_most_twice_what_is_used(lab, wrong_one_in):
    invite = lab.create(
        "teacher", "--tasks", write_quiz(lab.folder / "quiz.jsonl", range(5000)), "--listen", LOOPBACK
    )
    with (doubler := Doubler(wrong_one_in=wrong_one_in)).serving() as (url, _):
        lab.command("teacher", "join", "--role", "contribute", "--endpoint", url, "--model", "mock")
        lab.wait(lambda: "none are bought" in lab.status("teacher")["detail"], "teacher")
        assert doubler.asked == []
        lab.light_node("pupil", invite, skill=0.0, seconds=1, peer=lab.status("teacher")["addresses"])

        def used():
            lines = lab.metrics("pupil")
            return sum(8 * one["groups_external"] - 7 * one["demonstrations_used"] for one in lines)

        lab.wait(
            lambda: sum(one["groups_external"] for one in lab.metrics("pupil")) >= 100,
            "teacher",
            "pupil",
            seconds=300,
        )
        print(f"{len(doubler.asked)} completions were bought, and {used()} used")
        assert len(doubler.asked) <= 2 * used()
        lab.kill("pupil")
        lab.wait(lambda: "none are bought" in lab.status("teacher")["detail"], "teacher")
