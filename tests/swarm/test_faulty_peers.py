"""What reaches honest scripted nodes from each kind of faulty peer."""

from collections import Counter

import pytest
import trio

from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.transport import Unreachable
from swarmnode.protocol.envelope import GROUP, MANIFEST, seal
from swarmnode.storage.home import Home
from swarmnode.swarm.member import MemberState
from swarmnode.swarm.reputation import MAX_PEERS, Reputation
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.net.test_gossip import BAD, SENDER, push, sealed, start, with_wrong_answer
from tests.support.simulations import play
from tests.support.swarms import (
    ORGANISER,
    OWN_SWARM,
    SWARM,
    Peer,
    in_virtual_time,
    make_group,
    signed_manifest,
)


def among(tmp_path, fault, more=""):
    nodes = f"[{{ count = 6 }}, {{ name = 'faulty', count = 2, fault = '{fault}' }}]"
    lines, result = play(
        tmp_path, f"model = 'scripted'\nmarker = 'Hail'\nexternal = 6\nrounds = 6\n{more}\nnodes = {nodes}"
    )
    sources = Counter(origin.startswith("node-") for line in lines for origin in line["origins"])
    return sources[True] / len(lines), sources[False] / len(lines), result


@pytest.mark.parametrize("fault", ["false_reward", "wrong_question"])
@pytest.mark.slow
def test_liars_teach_nothing_and_only_they_are_distrusted(tmp_path, fault):
    honest, faulty, result = among(tmp_path, fault)
    assert faulty == 0 and honest > 5.5 and result["rejected"][fault]
    assert result["distrusted"] == ["faulty-1", "faulty-2"]


def test_the_papers_recipe_keeps_the_protocols_checks(tmp_path):
    _, faulty, result = among(tmp_path, "false_reward", "recipe = 'sapo'")
    assert faulty == 0 and result["rejected"]["false_reward"] and not result["distrusted"]


@pytest.mark.parametrize(("fault", "most"), [("many_identities", 3), ("replay", 2), ("stall", 0)])
@pytest.mark.slow
def test_honest_groups_still_make_up_most_of_a_batch(tmp_path, fault, most):
    honest, faulty, result = among(tmp_path, fault)
    assert faulty <= most and honest > 3 and not [name for name in result["distrusted"] if "node" in name]


@pytest.mark.slow
def test_a_flood_is_refused_and_cannot_crowd_honest_groups_out(tmp_path):
    honest, faulty, result = among(tmp_path, "flood", "round_seconds = 3")
    assert honest > faulty and result["rejected"]["too_fast"] > 100


def test_a_relay_is_not_blamed_for_an_origins_lie_but_is_for_a_forgery():
    async def scenario(nursery):
        network = MemoryNetwork()
        (target,) = start(nursery, Peer(network, 1))
        lies = [seal(ORGANISER, SWARM, GROUP, number, with_wrong_answer(1.0).encode()) for number in range(4)]
        await push(network, target, [(GROUP, ORGANISER, number) for number in range(4)], lies)
        assert target.state.reputation.distrusted() == [ORGANISER.peer_id]
        assert (await push(network, target, [(GROUP, ORGANISER, 9), (GROUP, SENDER, 9)], []))[1] == (1,)
        await push(network, target, [(GROUP, SENDER, 2)], [BAD["forged"][0]] * 3)
        with pytest.raises(Unreachable):
            await push(network, target, [(GROUP, SENDER, 3)], [sealed(make_group(0), 3)])
        assert target.member.gossip.rejected["distrusted"] == 2 and not target.groups

    in_virtual_time(scenario)


def test_with_an_allow_list_a_new_key_does_not_get_a_banned_peer_back_in():
    async def scenario(nursery):
        network = MemoryNetwork()
        (member,) = start(nursery, Peer(network, 1, swarm=OWN_SWARM))
        member.member.follow_signed(signed_manifest(1, allowed=(member.identity.public_key,)))
        with pytest.raises(Unreachable):
            await push(network, member, [], [], OWN_SWARM)
        member.member.follow_signed(signed_manifest(2, allowed=(SENDER.public_key,)))
        offers, _ = await push(network, member, [], [], OWN_SWARM)
        assert offers[0].kind == MANIFEST and member.member.gossip.rejected == {"banned": 1}

    in_virtual_time(scenario)


def test_reputation_forgives_rare_faults_is_bounded_and_survives_a_restart(tmp_path):
    reputation = Reputation()
    for number in range(MAX_PEERS + 5):
        reputation.note(f"stranger {number}", fault=False)
    for number in range(2000):
        reputation.note("unlucky", fault=number % 20 == 19)
        reputation.note("turncoat", fault=number >= 1985)
    files = SwarmFiles(Home(tmp_path), "starter")
    files.save_member_state(MemberState(iter(()), reputation=reputation))
    restored = files.member_state().reputation
    assert (restored.distrusted(), len(restored.record), restored.verified("unlucky")) == (
        ["turncoat"],
        MAX_PEERS,
        1900,
    )


def test_a_change_of_rules_does_not_make_liars_of_those_who_have_not_heard_of_it():
    async def scenario(nursery):
        network = MemoryNetwork()
        ahead = Peer(network, 1, swarm=OWN_SWARM)
        behind = Peer(network, 2, knows=[ahead], swarm=OWN_SWARM)
        ahead.member.follow_signed(signed_manifest(2, answer_format="reasoning"))
        behind.member.follow_signed(signed_manifest(1))
        for number in range(10):
            behind.member.publish_group(make_group(number))
        start(nursery, ahead, behind)
        await trio.sleep(10)
        assert behind.manifests and not ahead.member.gossip.rejected and ahead.alive()

    in_virtual_time(scenario)
