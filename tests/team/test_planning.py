"""What exchanges do to members' weights, with a plain weighted mean in place of the network."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmnode.protocol.team import TeamCheck
from swarmnode.team.member import TeamMember
from tests.support.teams import exchange


class Node:
    """A member whose trainer adds what it is told to."""

    def __init__(self, name, trains=True, size=2):
        self.now, self.weights, self.news = 0.0, np.zeros(size, np.float32), None
        self.member = TeamMember(name, self.weights if trains else None, None, trains, lambda: self.now)
        if trains:
            self.step(0, steps=0)

    def step(self, change, steps=1, seconds=1.0):
        self.now, self.weights = self.now + seconds, self.weights + np.float32(change)
        if news := self.member.sync(lambda: self.weights, steps):
            self.weights, self.news = news.own, news
        return self

    def latest(self):
        return self.step(0, steps=0, seconds=0).weights.tolist()


def team_of(*names):
    nodes = [Node(name) for name in names]
    assert not exchange(*nodes).moves_weights
    return nodes


def test_members_that_have_not_stepped_yet_divide_the_rows_and_raise_their_rates():
    shares = [node.member.share for node in team_of("a", "b", "c", "d")]
    assert [(one.start, one.width, one.size) for one in shares] == [(n / 4, 0.25, 4) for n in range(4)]


def test_slices_and_rates_follow_the_members_speeds():
    nodes = team_of("a", "b", "c", "d")
    for node, seconds in zip(nodes, (1, 1, 2, 4), strict=True):
        for _ in range(5):
            node.step([0, 0], seconds=seconds)
    exchange(*nodes, Node("seed", trains=False))
    assert [node.member.share.width for node in nodes] == pytest.approx(np.array([1, 1, 0.5, 0.25]) / 2.75)
    assert nodes[3].member.share.size == pytest.approx(2.75)

    nodes[0].now += 100
    exchange(*nodes)
    assert nodes[1].member.share.size == pytest.approx(1.75)


def test_each_change_counts_once_whenever_it_arrives():
    a, b = team_of("a", "b")
    a.step([4, 0])
    exchange(a, b, meanwhile=lambda: b.step([0, 8]))
    assert (a.latest(), b.latest()) == ([2, 0], [2, 8])
    plan = exchange(a, b)
    assert a.latest() == b.latest() == [2, 4]
    assert plan.ledger == {"a": 1, "b": 1} and not exchange(a, b).moves_weights


def test_a_failed_exchange_loses_no_step():
    a, b = team_of("a", "b")
    exchange(a.step([4, 0]), b.step([0, 8]), missed_by=[a, b])
    exchange(a, b)
    assert a.latest() == b.latest() == [2, 4]


def test_a_member_whose_weights_keep_failing_to_arrive_adds_its_steps_later():
    a, b = team_of("a", "b")
    plan = exchange(a.step([4, 0]), b.step([0, 8]), b={"too_slow": ("a",)})
    assert plan.seat_of("a").weight == 0 and plan.ledger == {"b": 1} and b.latest() == [0, 4]
    assert exchange(a, b).ledger == {"a": 1, "b": 1} and a.latest() == b.latest() == [2, 4]


def test_no_exchange_counts_on_a_slow_member_for_weights_that_others_can_give():
    a, b, c = team_of("a", "b", "c")
    exchange(a.step([4, 0], steps=4))
    exchange(b.step([0, 8], steps=5), c)
    plan = exchange(a, b, c, c={"too_slow": ("a", "b")})
    assert [seat.peer_id for seat in plan.seats if seat.weight] == ["c"] and plan.ledger == {"b": 5}


def test_members_that_took_themselves_for_alone_are_averaged_and_not_added():
    a, b = Node("a").step([4, 4], steps=50), Node("b").step([4, 4], steps=50)
    exchange(a, b)
    assert a.latest() == [4, 4]


@pytest.mark.parametrize("own_steps", [0, 3, 40])
def test_a_latecomer_takes_the_teams_weights_and_leaves_them_as_they_were(own_steps):
    a, b = team_of("a", "b")
    exchange(a.step([4, 0], steps=50), b.step([0, 8], steps=50))
    late, seed = Node("late").step([-9, -9], steps=own_steps), Node("seed", trains=False)
    exchange(late, seed, a, b, meanwhile=lambda: late.step([-9, -9]))
    assert late.step([-9, -9]).latest() == a.latest() == [2, 4]
    assert late.news.starts_over and not a.news.starts_over
    assert seed.member.saved()[1].tolist() == [2, 4]
    exchange(late, a, b)
    assert a.latest() == [2, 4]


def test_the_halves_of_a_split_team_merge_by_the_work_that_each_did():
    a, b, c, d = team_of("a", "b", "c", "d")
    exchange(a.step([12, 0], steps=30), b)
    exchange(c.step([0, 12], steps=20), d)
    plan = exchange(a, b, c, d)
    assert a.latest() == d.latest() == pytest.approx([3 * 0.6, 3 * 0.4])
    assert plan.ledger == {"a": 30, "c": 20} and not any(seat.starts_over for seat in plan.seats)


def test_a_rollback_reaches_everyone_and_the_ruined_weights_do_not_come_back():
    a, b, c = team_of("a", "b", "c")
    exchange(a.step([90, 90]), b, c)
    a.member.restore(np.float32([1, 2]))
    exchange(a, b.step([5, 5], steps=4))
    assert a.latest() == b.latest() == [1, 2] and b.news.starts_over
    exchange(c.step([1, 1], steps=3), a, b)
    assert a.latest() == c.latest() == [1, 2]


def test_a_member_that_was_away_cannot_roll_the_team_back():
    a, b, away = team_of("a", "b", "away")
    exchange(a.step([3, 3], steps=9), b)
    away.member.restore(np.float32([-1, -1]))
    assert exchange(away, a, b).rollbacks == 0
    assert away.latest() == a.latest() == [1, 1] and not away.member.offer().restores


@pytest.mark.parametrize("ruin", [np.nan, np.inf, 65504])
def test_a_mean_that_is_not_finite_or_absurd_is_not_taken(ruin):
    a, b = team_of("a", "b")
    exchange(a.step([4, 0]), b.step([0, ruin]))
    assert not a.has_worked and a.latest() == [4, 0]
    exchange(a)
    assert a.latest() == [2, 0]


def test_only_members_that_all_can_reach_reduce_and_they_lead_first():
    nodes = [Node(name).step([1, 1]) for name in ("a", "b", "open")]
    plan = exchange(*reversed(nodes), a={"links": ("open",)}, b={"links": ("open",)})
    assert [(seat.peer_id, seat.is_reducer) for seat in plan.seats] == [
        ("open", True),
        ("a", False),
        ("b", False),
    ]
    assert [plan.bytes_sent(seat) for seat in plan.seats] == [8, 4, 4]


def test_the_interval_follows_the_cost_and_the_bandwidth_limit():
    def interval(**changes):
        return exchange(*(node.step([1, 1]) for node in team_of("a", "b")), **changes).interval

    assert interval() == 1
    assert interval(a={"cost": 0.4}, b={"cost": 0.4}) == pytest.approx(5)
    assert interval(b={"bandwidth": 0.5}) == 2 * 4 / 0.5


def test_the_best_check_is_under_the_present_rules_and_a_tiny_one_must_be_far_better():
    def check(score, questions=80, rules="now"):
        return {"best": TeamCheck(by="x", round=1, steps=1, score=score, questions=questions, rules=rules)}

    plan = exchange(
        *team_of("a", "b", "c"), a=check(0.9, rules="old"), b=check(0.7), c=check(0.75, questions=4)
    )
    assert plan.best.score == 0.7 and [seat.has_best for seat in plan.seats] == [False, True, False]


@given(st.integers(0, 10**6))
def test_after_any_absences_and_failures_two_exchanges_leave_one_model(seed):
    rng, nodes = random.Random(seed), [*team_of("a", "b", "c", "d")]
    for _ in range(12):
        for node in rng.sample(nodes, rng.randint(0, 4)):
            node.step([rng.uniform(-1, 1), rng.uniform(-1, 1)], steps=rng.randint(1, 5))
        present = rng.sample(nodes, rng.randint(1, 4))
        exchange(*present, missed_by=[node for node in present if rng.random() < 0.2])
    exchange(*nodes)
    exchange(*nodes)
    assert all(node.latest() == pytest.approx(nodes[0].latest()) for node in nodes)
