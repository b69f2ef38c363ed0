import pytest

from swarmnode.dashboard.health import diagnose
from swarmnode.dashboard.sources.source import Node
from swarmnode.storage.files import read_record
from swarmnode.storage.metrics.summary import RECENT, NodeSummary
from swarmnode.storage.records import HeldOutCheck, NodeStatus, RoundMetrics
from swarmnode.storage.rollout_log import RolloutLog
from tests.dashboard.folders import line
from tests.support.swarms import make_group

NOW = 10_000.0


@pytest.mark.parametrize(
    ("status", "rounds", "level", "sentence", "fix"),
    [
        ({}, {}, "good", "Training with 2 peers", ""),
        ({"role": "seed", "peers": 1}, {}, "good", "in touch with 1 peer.", ""),
        ({"role": "seed", "peers": 0, "expects_peers": False}, {}, "good", "first member", "invite"),
        ({"role": "seed", "peers": 0}, {}, "warning", "No peer", "firewall"),
        ({"role": "observe", "peers": 0}, {}, "warning", "No peer", "invite"),
        ({"peers": 0}, {}, "warning", "Training alone", "--peer"),
        ({"peers": 0, "expects_peers": False}, {}, "good", "Training alone", "--peer"),
        ({"trouble": "It did not answer."}, {}, "problem", "cannot do its work", "did not answer"),
        ({"state": "starting", "detail": "Loading it."}, {}, "idle", "Loading it.", ""),
        ({"state": "paused", "detail": "On battery."}, {"time": 0}, "idle", "On battery.", ""),
        ({"state": "stopped", "updated": 0.5}, {}, "idle", "offline", "swarmnode join"),
        ({"state": "failed", "detail": "Out of memory."}, {}, "problem", "Out of memory.", "node.log"),
        ({"updated": NOW - 60}, {}, "problem", "stopped reporting", "disk"),
        ({}, {"time": NOW - 1200}, "warning", "20 minutes", "memory"),
        ({}, {"time": NOW - 1200, "seconds": 900}, "good", "Training", ""),
        ({"role": "learn"}, {"time": NOW - 1200}, "good", "Training", ""),
        ({}, {"heldout": 0.35}, "good", "Training", ""),
        ({}, {"heldout": 0.2}, "warning", "from 40% to 20%", "--learning-rate"),
        ({}, {"heldout": 0.2, "rolled_back_to": 0}, "warning", "back to round 0", "--learning-rate"),
        ({}, {"groups_flat": 4, "reward_local": 0}, "warning", "too hard", "easier"),
        ({}, {"groups_flat": 4, "reward_local": 1}, "warning", "too easy", "harder"),
        (
            {"role": "learn"},
            {"groups_local": 0, "groups_flat": 0, "reward_local": None},
            "good",
            "2 peers",
            "",
        ),
        ({"rejected": {"unknown_task": 50}, "groups_received": 3}, {}, "warning", "lacks", "Upgrade"),
    ],
)
def test_the_sentence_names_the_trouble_and_the_fix(status, rounds, level, sentence, fix):
    history = NodeSummary(keep_curves=True)
    for round in range(RECENT):
        history.add(RoundMetrics(**line(round, **{"time": NOW} | rounds)))
    status = NodeStatus(**{"state": "running", "role": "train", "peers": 2, "updated": NOW} | status)
    health = diagnose(Node(status, history, HeldOutCheck(heldout=0.4)), simulated=False, now=NOW)
    assert health.level == level and sentence in health.sentence
    assert fix in health.fix if fix else health.fix is None


def test_held_out_reward_is_that_of_the_present_weights_against_the_base_on_the_same_tasks():
    node = Node(
        NodeStatus(),
        NodeSummary(keep_curves=True),
        HeldOutCheck(heldout=0.3, heldout_by_task={"easy": 0.5, "hard": 0.1}),
    )
    node.history.add(RoundMetrics(round=10, heldout=0.2, heldout_by_task={"hard": 0.2}))
    node.history.add(RoundMetrics(round=20, heldout=0.0, heldout_by_task={"hard": 0.0}, rolled_back_to=10))
    assert (node.check.heldout, node.figures.heldout_base) == (0.2, 0.1)
    node.history.add(RoundMetrics(round=30, heldout=0.4, heldout_by_task={"new": 0.4}))
    assert (node.check.heldout, node.figures.heldout_base) == (0.4, None)


def test_a_large_groups_reward_is_that_of_all_its_episodes(tmp_path):
    right, wrong = (group := make_group(0)).completions
    log = RolloutLog()
    log.note("peer", group.model_copy(update={"completions": (right,) * 16 + (wrong,) * 16}), None, "own")
    log.write(tmp_path)
    (logged,) = read_record(tmp_path / "rollouts.json")["groups"]
    assert (logged["size"], logged["mean_reward"], len(logged["completions"])) == (32, 0.5, 16)
