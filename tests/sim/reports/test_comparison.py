"""The ranking of arms, on made-up runs whose curves are known."""

import pytest

from swarmnode.sim.layout import RunResult
from swarmnode.sim.reports.comparison import compare
from swarmnode.sim.reports.ranking_text import ranking_table, verdict
from swarmnode.sim.reports.run_summary import RunSummary
from swarmnode.sim.scenario import NodeGroup
from swarmnode.storage.records import HeldOutCheck, RoundMetrics


def run(rounds, rise=0.01, cpu=1.0, every=10, finished=True):
    """One node, whose rewards start at zero and grow by `rise` a round."""
    summary = RunSummary([NodeGroup()])
    for round in range(1, rounds + 1):
        check = {"heldout": rise * round} if every and not round % every else {}
        summary.add(
            RoundMetrics(node="node-1", round=round, cpu_seconds=cpu, reward_local=rise * round, **check)
        )
    if finished:
        base = {"node": HeldOutCheck(heldout=0.0)} if every else {}
        summary.result = RunResult(base=base, final={"node-1": HeldOutCheck(heldout=rise * rounds)})
    return summary


def figures(comparison, key):
    return {arm: standing.as_json()[key] for arm, standing in comparison.standings.items()}


def test_an_arm_with_dear_rounds_leads_at_equal_rounds_and_trails_at_equal_cpu():
    found = compare({"cheap": {0: run(60)}, "dear": {0: run(40, rise=0.02, cpu=4)}}, "cheap")
    assert (found.shared_round, found.equal_cpu_seconds) == (40, 60)
    assert figures(found, "heldout_at_shared_round") == pytest.approx({"dear": 0.8, "cheap": 0.4})
    assert figures(found, "heldout_at_equal_cpu") == pytest.approx({"dear": 0.3, "cheap": 0.6})
    assert figures(found, "reward_at_equal_cpu") == pytest.approx({"dear": 0.02 * 8, "cheap": 0.01 * 50.5})
    assert list(figures(found, "rank").items()) == [("dear", 1), ("cheap", 2)]
    assert figures(found, "rank_at_equal_cpu") == {"dear": 2, "cheap": 1}
    assert verdict(found)[:2] == [
        "At round 40, dear (1 node) leads with a held-out reward of 80.0%, "
        "against 40.0% for the baseline cheap (1 node).",
        "At equal CPU, 60 s a node, the baseline cheap (1 node) leads with a held-out reward of 60.0%, "
        "against 30.0% for dear (1 node).",
    ]


def test_final_checks_at_different_rounds_rank_nothing():
    found = compare({"long": {0: run(90, every=0)}, "short": {0: run(40, rise=0.02, every=0)}}, None)
    assert (found.heldout_round, found.ranked_by, found.ranked_by_at_equal_cpu) == (None, "local", "local")
    assert figures(found, "reward") == pytest.approx({"short": 0.02 * 30.5, "long": 0.01 * 30.5})
    assert not any("Held out" in column.heading for column in ranking_table(found).columns)


@pytest.mark.parametrize(("every", "round"), [(10, 40), (4, 40), (7, None), (6, 30), (3, 45)])
def test_held_out_reward_is_compared_at_the_last_check_that_all_share(every, round):
    assert compare({"a": {0: run(45)}, "b": {0: run(60, every=every)}}, None).heldout_round == round


@pytest.mark.parametrize(
    ("finished", "under_way", "shared_round", "ranked"),
    [
        ((40, 60), (1,), 40, 2),
        ((40, 60), (39,), 40, 2),
        ((40, 60), (45,), 40, 3),
        ((40,), (38, 1), 38, 2),
        ((40,), (7,), 7, 2),
        ((), (12, 10, 30), 10, 3),
        ((), (62, 45, 1), 45, 2),
        ((), (0, 0), 0, 0),
    ],
)
def test_an_arm_that_has_just_begun_holds_no_others_back(finished, under_way, shared_round, ranked):
    runs = [*map(run, finished), *(run(rounds, finished=False) for rounds in under_way)]
    found = compare({f"arm-{n}": {0: one} for n, one in enumerate(runs)}, "arm-0")
    assert found.shared_round == shared_round
    assert list(figures(found, "rank").values()) == [1] * ranked + [None] * (len(runs) - ranked)
    assert len(ranking_table(found).rows) == len(runs) and bool(verdict(found)) == bool(ranked)


def test_a_round_that_only_some_nodes_have_played_does_not_count_yet():
    summary = RunSummary([NodeGroup(count=2)])
    for round, node in ((1, "node-1"), (1, "node-2"), (2, "node-1")):
        summary.add(RoundMetrics(node=node, round=round, reward_local=round / 4))
    assert figures(compare({"a": {0: summary}}, None), "reward") == {"a": 0.25}


def test_the_verdict_doubts_a_lead_only_if_the_seeds_do_not_bear_it_out():
    def last_sentence(*rises):
        arms = {"a": dict(enumerate(run(40, rise) for rise in rises)), "b": {0: run(40), 1: run(40, 0.0101)}}
        return verdict(compare(arms, "b"))[-1]

    assert "One seed" in last_sentence(0.02) and "overlap" in last_sentence(0.02, 0.009)
    assert "chance" not in last_sentence(0.02, 0.0201)
