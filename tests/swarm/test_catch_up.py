"""Archives and newcomers, on the memory network."""

from dataclasses import replace

import pytest
import trio

from swarmnode.envs.taskset import TaskSet
from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.protocol.envelope import GROUP, SUCCESS, seal
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.messages import Status
from swarmnode.swarm.archiving import Archivist
from tests.support.swarms import (
    OWN_SWARM,
    STARTER,
    Peer,
    in_virtual_time,
    own_group,
    signed_manifest,
)

TASKS, AUTHOR = TaskSet(STARTER), Identity(bytes([7]) * 32)
SKILLS = TASKS.skills()[:24]  # as many as a node can ask for
GROUPS = list(
    {one.question.hash: one for one in map(own_group, range(60)) if one.question.skill in SKILLS}.values()
)


def filled(path, spoil=lambda sent: sent):
    archivist = Archivist(path / "archive", 10**8)
    archivist.note_status(AUTHOR.peer_id, Status(addresses=(), tasks={one.id: 0.6 for one in STARTER.tasks}))
    for number, group in enumerate(GROUPS):
        envelope = seal(AUTHOR, OWN_SWARM, GROUP, number, spoil(group.to_wire()).encode())
        archivist.keep(replace(group, origin=AUTHOR.peer_id), envelope, TASKS)
    return archivist


def meet(archivist, rate=0.0, seconds=60, bandwidth=None, room=1000, **rules):
    met = []

    async def scenario(nursery):
        network = MemoryNetwork()
        seed = Peer(network, 1, swarm=OWN_SWARM, archivist=archivist)
        seed.member.follow_signed(signed_manifest(2, **rules))
        newcomer = Peer(network, 2, [seed], swarm=OWN_SWARM)
        newcomer.member.validator.requests = dict.fromkeys(SKILLS, rate)
        newcomer.member.gossip.room[SUCCESS] = room
        newcomer.member.mesh.bandwidth = bandwidth
        met.extend([seed, newcomer])
        for peer in met:
            nursery.start_soon(peer.member.run)
        await trio.sleep(seconds)

    in_virtual_time(scenario)
    return met


def test_a_newcomer_gets_each_success_once_even_after_a_change_of_name_and_weights(tmp_path):
    tasks = tuple(one.model_copy(update={"weight": 2.0}) for one in STARTER.tasks)
    _, newcomer = meet(filled(tmp_path), name="renamed", tasks=tasks)
    assert sorted(one.question.hash for one in newcomer.groups) == sorted(one.question.hash for one in GROUPS)
    found = {(*one.rewards, one.success_rate, one.origin) for one in newcomer.groups}
    assert found == {(1, 0.6, AUTHOR.peer_id)}


def test_a_rate_that_is_claimed_after_the_last_group_counts_but_only_from_a_member_that_gave_groups(tmp_path):
    archivist = filled(tmp_path)
    for origin, rate in ((AUTHOR.peer_id, 0.9), ("bystander", 1.0)):
        archivist.note_status(origin, Status(addresses=(), tasks={one.id: rate for one in STARTER.tasks}))
    _, newcomer = meet(archivist, rate=0.7)
    assert [one.success_rate for one in newcomer.groups] == [0.9] * len(GROUPS)


def test_it_takes_no_more_than_it_has_room_and_bandwidth_for(tmp_path):
    assert len(meet(archivist := filled(tmp_path), room=5)[1].groups) == 5
    assert 0 < len(meet(archivist, seconds=30, bandwidth=TokenBucket(300, 3000))[1].groups) < len(GROUPS)


@pytest.mark.parametrize(
    "changes", [{"rate": 0.7}, {"answer_format": "reasoning"}, {"banned": (AUTHOR.public_key,)}], ids=str
)
def test_nothing_comes_from_a_weaker_swarm_from_other_rules_or_from_a_banned_origin(tmp_path, changes):
    _, newcomer = meet(filled(tmp_path), **changes)
    assert newcomer.manifests and not newcomer.groups and not newcomer.state.reputation.distrusted()


def test_an_archive_that_serves_false_rewards_is_distrusted_and_their_signer_is_not(tmp_path):
    def lie(sent):
        wrong = sent.completions[1].model_copy(update={"reward": 1.0})
        return sent.model_copy(update={"completions": (sent.completions[0], wrong)})

    seed, newcomer = meet(filled(tmp_path, lie))
    assert not newcomer.groups and newcomer.state.reputation.distrusted() == [seed.identity.peer_id]


def test_a_member_archives_its_own_and_its_peers_groups_and_all_correct_ones_too(tmp_path):
    archivist = Archivist(tmp_path / "archive", 10**8)

    async def scenario(nursery):
        network = MemoryNetwork()
        keeper = Peer(network, 1, archivist=archivist)
        other = Peer(network, 2, [keeper])
        other.member.share(GROUPS[0])
        keeper.member.share(GROUPS[1])
        for group, place in ((GROUPS[2], 0), (GROUPS[3], 1)):
            keeper.member.share(replace(group, episodes=(group.episodes[place],) * 3))
        for peer in (keeper, other):
            nursery.start_soon(peer.member.run)
        await trio.sleep(20)
        assert [one.question for one in other.groups] == [GROUPS[1].question]

    in_virtual_time(scenario)
    assert archivist.episodes == 2 + 2 + 3
