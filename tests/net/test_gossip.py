"""Real members on the memory network, in virtual time."""

import msgpack
import pytest
import trio

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.transport import Unreachable, receive_frame, send_frame
from swarmnode.protocol.address import Contact
from swarmnode.protocol.envelope import GROUP, MANIFEST, MAX_ENVELOPE_BYTES, STATUS, SUCCESS, seal
from swarmnode.protocol.frames import MAX_OFFERS, MAX_TURN_BYTES, GossipFrame, Hello, Offer, membership_proof
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.messages import Completion
from swarmnode.protocol.skills import Skill
from swarmnode.swarm.buffer import Demand, Fill
from swarmnode.swarm.verification import Refuted, verify
from tests.support.swarms import (
    ORGANISER,
    OWN_SWARM,
    STARTER,
    SWARM,
    Peer,
    group_for,
    in_virtual_time,
    make_group,
    signed_manifest,
    success_for,
)

SENDER = Identity(bytes([9]) * 32)
GOOD = make_group(1)


def start(nursery, *peers):
    for peer in peers:
        nursery.start_soon(peer.member.run)
    return peers


def sealed(group, sequence=2, swarm=SWARM):
    return seal(SENDER, swarm, GROUP, sequence, group.encode())


def changed(data, **fields):
    return msgpack.packb(msgpack.unpackb(data) | fields)


def with_question(**fields):
    return GOOD.model_copy(update={"question": GOOD.question.model_copy(update=fields)})


def with_wrong_answer(reward):
    wrong = Completion(text=" wrong", finished=True, reward=reward)
    return GOOD.model_copy(update={"completions": (wrong, GOOD.completions[1])})


async def push(network, target, offered, envelopes, swarm=SWARM):
    """Plays the caller's side by hand. Returns what the target offered and what it wanted."""
    host = network.join(SENDER.peer_id)
    async with await host.open(
        Contact(target.identity.peer_id, await target.transport.addresses())
    ) as stream:
        proof = membership_proof(None, swarm, SENDER.peer_id, target.identity.peer_id)
        await send_frame(stream, Hello(proof=proof, room=8).encode())
        await receive_frame(stream, 1024)
        theirs = GossipFrame.decode(await receive_frame(stream, MAX_TURN_BYTES), MAX_TURN_BYTES).offers
        offers = tuple(Offer(kind=kind, origin=key.public_key, sequence=n, age=0) for kind, key, n in offered)
        await send_frame(stream, GossipFrame(offers=offers).encode())
        wants = GossipFrame.decode(await receive_frame(stream, MAX_TURN_BYTES), MAX_TURN_BYTES).wants
        await send_frame(stream, GossipFrame(envelopes=tuple(envelopes)).encode())
    await trio.sleep(0.01)
    return theirs, wants


BAD = {
    "forged": (
        changed(seal(ORGANISER, SWARM, GROUP, 2, GOOD.encode()), origin=SENDER.public_key),
        "bad_signature",
    ),
    "altered": (changed(sealed(GOOD), payload=make_group(2).encode()), "bad_signature"),
    "sent twice": (sealed(make_group(0), 1), "replayed"),
    "signed anew": (sealed(make_group(0)), "duplicate"),
    "too large": (sealed(make_group(1, wrong="x" * MAX_ENVELOPE_BYTES)), "oversized"),
    "too long for the swarm": (sealed(make_group(1, wrong="x" * 1025)), "oversized"),
    "wrong swarm": (sealed(GOOD, swarm=OWN_SWARM), "wrong_swarm"),
    "not asked for": (sealed(GOOD, 77), "unsolicited"),
    "junk": (b"\xc1", "malformed"),
    "junk payload": (seal(SENDER, SWARM, GROUP, 2, b"\x01"), "malformed"),
    "unknown task": (sealed(with_question(task="chess")), "unknown_task"),
    "unknown level": (sealed(with_question(level=6)), "unknown_task"),
    "wrong question": (sealed(with_question(seed=5)), "wrong_question"),
    "held-out question": (sealed(group_for(TaskSet(STARTER).held_out(1)[0])), "held_out"),
    "false reward": (sealed(with_wrong_answer(1.0)), "false_reward"),
    "flat": (sealed(with_wrong_answer(0.0)), "flat"),
}


@pytest.mark.parametrize(("envelope", "reason"), BAD.values(), ids=BAD)
def test_a_bad_message_is_counted_and_not_forwarded_and_the_good_beside_it_are_used(envelope, reason):
    async def scenario(nursery):
        network = MemoryNetwork()
        (target,) = start(nursery, Peer(network, 1))
        offered = [(GROUP, SENDER, sequence) for sequence in (1, 2, 3)]
        await push(network, target, offered, [sealed(make_group(0), 1), envelope, sealed(make_group(3), 3)])
        assert target.member.gossip.rejected == {reason: 1}
        assert [group.question.ref for group in target.groups] == [make_group(n).question for n in (0, 3)]
        onward, _ = await push(network, target, [], [])
        assert [offer.sequence for offer in onward if offer.kind == GROUP] == [1, 3]

    in_virtual_time(scenario)


def test_a_replay_in_a_later_exchange_is_neither_wanted_nor_taken():
    async def scenario(nursery):
        network = MemoryNetwork()
        (target,) = start(nursery, Peer(network, 1))
        wants = [(await push(network, target, [(GROUP, SENDER, 2)], [sealed(GOOD)]))[1] for _ in range(2)]
        assert (wants, len(target.groups), target.member.gossip.rejected) == ([(0,), ()], 1, {"replayed": 1})

    in_virtual_time(scenario)


def test_a_forgery_does_not_block_the_real_message():
    async def scenario(nursery):
        network = MemoryNetwork()
        (target,) = start(nursery, Peer(network, 1))
        for envelope in (BAD["forged"][0], sealed(GOOD)):
            await push(network, target, [(GROUP, SENDER, 2)], [envelope])
        assert len(target.groups) == 1

    in_virtual_time(scenario)


def test_a_node_that_knows_one_peer_finds_the_rest_and_hears_every_group_once():
    async def scenario(nursery):
        network, peers = MemoryNetwork(), []
        for number in range(6):
            peers += start(nursery, Peer(network, number, knows=peers[-1:]))
            peers[-1].member.publish_group(make_group(number))
        await trio.sleep(45)
        for peer in peers:
            others = {other.identity.peer_id for other in peers if other is not peer}
            assert peer.alive() == others
            assert sorted(group.origin for group in peer.groups) == sorted(others)
            assert not peer.member.gossip.rejected

    in_virtual_time(scenario)


def test_a_group_outlives_its_origin_through_a_relay_but_not_for_ever():
    async def scenario(nursery):
        network = MemoryNetwork()
        origin = Peer(network, 1)
        (relay,) = start(nursery, Peer(network, 2, knows=[origin]))
        origin.member.publish_group(GOOD)
        with trio.move_on_after(10):
            await origin.member.run()
        network.leave(origin.identity.peer_id)
        await trio.sleep(1700)
        (late,) = start(nursery, Peer(network, 3, knows=[relay]))
        await trio.sleep(120)
        (too_late,) = start(nursery, Peer(network, 4, knows=[relay, late]))
        await trio.sleep(20)
        assert [group.origin for group in late.groups] == [origin.identity.peer_id]
        assert too_late.alive() and not too_late.groups

    in_virtual_time(scenario)


def test_a_node_fetches_only_as_many_groups_as_it_has_room_for():
    async def scenario(nursery):
        network = MemoryNetwork()
        giver = Peer(network, 1)
        _, taker = start(nursery, giver, Peer(network, 2, knows=[giver], room=3))
        for number in range(20):
            giver.member.publish_group(make_group(number))
        await trio.sleep(30)
        assert 3 <= len(taker.groups) <= 6  # two exchanges can cross

    in_virtual_time(scenario)


def test_a_lone_node_keeps_trying_and_a_silent_peer_holds_nobody_up():
    async def scenario(nursery):
        network = MemoryNetwork()
        silent, late = Peer(network, 1), Peer(network, 2)
        network.leave(late.identity.peer_id)
        (node,) = start(nursery, Peer(network, 3, knows=[silent, late]))
        await trio.sleep(900)
        assert not node.alive()
        network.hosts[late.identity.peer_id] = late.transport
        start(nursery, late)
        await trio.sleep(15)
        assert node.alive() == {late.identity.peer_id}

    in_virtual_time(scenario)


@pytest.mark.parametrize(
    ("swarm", "secret", "reason"), [(OWN_SWARM, None, "not_admitted"), (SWARM, bytes(32), "not_admitted")]
)
def test_an_outsider_is_told_nothing(swarm, secret, reason):
    async def scenario(nursery):
        network = MemoryNetwork()
        (member,) = start(nursery, Peer(network, 1, secret=secret))
        with pytest.raises(Unreachable):
            await push(network, member, [], [], swarm)
        assert member.member.gossip.rejected == {reason: 1}
        (friend,) = start(nursery, Peer(network, 2, knows=[member], secret=secret))
        await trio.sleep(5)
        assert friend.alive() == {member.identity.peer_id}

    in_virtual_time(scenario)


def test_only_the_organisers_newest_manifest_spreads():
    async def scenario(nursery):
        network = MemoryNetwork()
        first = Peer(network, 1, swarm=OWN_SWARM)
        first.member.follow_signed(signed_manifest(2))
        _, second = start(nursery, first, Peer(network, 2, knows=[first], swarm=OWN_SWARM))
        await trio.sleep(10)
        await push(network, second, [(MANIFEST, SENDER, 9)], [signed_manifest(9, SENDER)], OWN_SWARM)
        await push(network, second, [(MANIFEST, ORGANISER, 1)], [signed_manifest(1)], OWN_SWARM)
        assert second.member.gossip.rejected == {"not_organiser": 1, "replayed": 1}
        first.member.follow_signed(signed_manifest(3, max_new_tokens=4))
        await trio.sleep(10)
        assert second.manifests == [signed_manifest(2), signed_manifest(3, max_new_tokens=4)]

    in_virtual_time(scenario)


def test_successes_go_only_to_a_node_that_asks_and_is_clearly_behind_their_origin():
    questions = TaskSet(STARTER, ["story:1"]).draw(Dice(0), 2) + TaskSet(STARTER, ["swaps:1"]).draw(
        Dice(0), 1
    )

    async def scenario(nursery):
        network = MemoryNetwork()
        teacher = Peer(network, 1)
        student = Peer(network, 2, knows=[teacher])
        student.member.want(Demand({SUCCESS: Fill(8, {}, {})}, {Skill("story", 1): 0.3}))
        for question, rate in zip(questions, (0.9, 0.4, 0.9), strict=True):
            teacher.member.publish_group(success_for(question, rate=rate))
        start(nursery, teacher, student)
        await trio.sleep(20)
        assert [(group.question, group.success_rate) for group in student.groups] == [(questions[0], 0.9)]
        assert teacher.member.requests_by_peer() == {student.identity.peer_id: {Skill("story", 1): 0.3}}
        offers, _ = await push(network, teacher, [], [])  # this Hello has no `successes` field
        assert SUCCESS not in {offer.kind for offer in offers}

    in_virtual_time(scenario)


@pytest.mark.parametrize(("claim", "reason"), [(1.0, "false_reward"), (0.0, "malformed")])
def test_a_success_that_is_none_is_refuted(claim, reason):
    (question,) = TaskSet(STARTER).draw(Dice(0), 1)
    assert verify(success_for(question, " no idea", reward=claim), TaskSet(STARTER)) == Refuted(
        reason, question
    )


def test_a_full_store_still_fits_in_one_turn():
    async def scenario(_):
        store = (gossip := Peer(MemoryNetwork(), 1).member.gossip).store
        for kind in (GROUP, SUCCESS, STATUS, MANIFEST):
            for origin in (store._owner, *(bytes([n]) * 32 for n in range(60))):
                store.put(Offer(kind=kind, origin=origin, sequence=1, age=0), b"", trio.current_time())
        assert len(gossip._offers_for(Hello(proof=bytes(32), room=1, successes=1, statuses=32))) == MAX_OFFERS

    in_virtual_time(scenario)
