"""What a node's records hold, and what they keep when it starts again."""

from dataclasses import replace
from types import SimpleNamespace

from swarmnode.net.memory import MemoryNetwork
from swarmnode.node.lifecycle.status import StatusWriter
from swarmnode.protocol.envelope import GROUP
from swarmnode.protocol.messages import Status
from swarmnode.storage.files import read_record, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus
from swarmnode.storage.rollout_log import RolloutLog
from swarmnode.swarm.process.member_table import MemberTable
from swarmnode.swarm.reputation import Reputation
from swarmnode.swarm.validator import GossipValidator, Hooks
from tests.dashboard.folders import ME, append, line, peer_id
from tests.support.swarms import SWARM, Peer, in_virtual_time, make_group, own_group


def test_the_first_report_is_of_the_checkpoint_and_of_its_weights(tmp_path):
    home, teacher = Home(tmp_path), peer_id(1)
    rewards = {n: {"reward_by_task": {"swaps": float(n <= 15)}, "origins": [teacher]} for n in range(1, 31)}
    rewards[10] |= {"heldout": 0.5}
    rewards[20] |= {"heldout": 0.1, "rolled_back_to": 10}
    rewards[30] |= {"heldout": 0.9}
    append(home.metrics_file, (line(round, **fields) for round, fields in rewards.items()))
    write_record(home.baseline_file, {"heldout": 0.25})
    status = NodeStatus(round=30, groups_used=30, learned_from={teacher: 30})  # a status with few of its keys
    told = {}
    (home.checkpoints / "round-00000025").mkdir(parents=True)
    StatusWriter(home, SimpleNamespace(announce=told.update), status, None)
    assert (told["round"], told["heldout"], told["tasks"]) == (25, 0.5, {"swaps": 0.5})
    assert told["learned_from"] == {teacher: 30} and list(told["solved"]) == ["swaps"]
    assert (status.rounds_undone, status.groups_used, status.groups_sampled) == (5, 30, 100)
    assert (status.rollbacks, status.heldout_base) == (1, 0.25)


def test_a_members_newest_figures_replace_the_stored_ones(tmp_path):
    def restarted_and_told(**fields):
        table = MemberTable(Home(tmp_path), ME, SWARM, hub=False)
        table.note(peer_id(1), Status(addresses=(), **fields), 0)
        table.write(GossipValidator(Hooks(), None, print, print), (), Reputation())
        (member,) = Home(tmp_path).members(SWARM)
        return member.round, list(member.solved), table.taught

    assert restarted_and_told(round=9, solved={"swaps": 5}, learned_from={ME: 3}) == (9, ["swaps"], 3)
    assert restarted_and_told(learned_from={}) == (0, [], 0)


def test_a_nodes_flat_groups_are_logged_though_they_are_not_shared(tmp_path):
    log, group = RolloutLog(), own_group(0)

    async def scenario(_nursery):
        member = Peer(MemoryNetwork(), 1, on_verdict=log.note).member
        member.share(group)
        member.share(replace(group, episodes=group.episodes[1:] * 2))
        assert len(member.gossip.store.to_offer([GROUP], 0, 0)) == 1

    in_virtual_time(scenario)
    log.write(tmp_path)
    assert [one["verdict"] for one in read_record(tmp_path / "rollouts.json")["groups"]] == [
        "own",
        "own_flat",
    ]


def test_earlier_groups_stay_in_the_log_and_a_damaged_log_starts_afresh(tmp_path):
    (tmp_path / "rollouts.json").write_text("{")
    for origin in ("first", "second"):
        log = RolloutLog()
        log.restore(tmp_path)
        log.note(origin, make_group(0), None, "own")
        log.write(tmp_path)
    assert [one["origin"] for one in read_record(tmp_path / "rollouts.json")["groups"]] == ["first", "second"]
