"""A real member against vectors/refusals.json: what it refuses, and whom it blames."""

from contextlib import suppress

import pytest
import trio

from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.transport import Unreachable, receive_frame, send_frame
from swarmnode.protocol.address import Contact
from swarmnode.protocol.envelope import SUCCESS, Envelope
from swarmnode.protocol.frames import MAX_TURN_BYTES, GossipFrame, Hello, membership_proof
from swarmnode.protocol.identity import peer_id_of
from swarmnode.swarm.validator import offer_of
from swarmnode.types import Skill
from tests.protocol.test_vectors import vectors
from tests.support.swarms import Peer, in_virtual_time

CASES = vectors("refusals")
SWARM, RULES = bytes.fromhex(CASES["swarm"]), bytes.fromhex(CASES["manifest"])
NEIGHBOUR = peer_id_of(bytes(32))
HELLO = Hello(proof=membership_proof(None, SWARM, NEIGHBOUR, CASES["receiver"]), room=8).encode()


def each(kind):
    return pytest.mark.parametrize("case", CASES[kind], ids=lambda case: case["name"])


def fields_of(data):
    return Envelope.decode(data, len(data))


def after_a_call(talk):
    """The member, after a neighbour has called it and said what `talk` says."""
    network, members = MemoryNetwork(), []

    async def scenario(nursery):
        members.append(peer := Peer(network, 1, swarm=SWARM))
        peer.member.follow_signed(RULES)
        peer.member.gossip.room[SUCCESS], peer.member.validator.requests = 8, {Skill("arithmetic", 1): 0.0}
        nursery.start_soon(peer.member.run)
        contact = Contact(peer.identity.peer_id, await peer.transport.addresses())
        async with await network.join(NEIGHBOUR).open(contact) as stream:
            await talk(stream)
            await trio.sleep(0.1)

    in_virtual_time(scenario)
    return members[0]


async def greet(stream):
    await send_frame(stream, HELLO)
    for _ in ("its hello", "its offers"):
        await receive_frame(stream, MAX_TURN_BYTES)


def after_offering(data, beside=(RULES,), **hints):
    """Offers an envelope, and sends it only if the member asks for it."""

    async def talk(stream):
        offers = [offer_of(fields_of(one).id) for one in (data, *beside)]
        await greet(stream)
        await send_frame(
            stream, GossipFrame(offers=(offers[0].model_copy(update=hints), *offers[1:])).encode()
        )
        wants = GossipFrame.decode(await receive_frame(stream, MAX_TURN_BYTES), MAX_TURN_BYTES).wants
        await send_frame(stream, GossipFrame(envelopes=(data,) if 0 in wants else ()).encode())

    return after_a_call(talk)


def outcome(peer):
    """(the rejection reasons that the member counted, the peers that it blames)"""
    record = peer.state.reputation.record
    return list(peer.member.gossip.rejected), [peer_id for peer_id, (*_, faults) in record.items() if faults]


def expected(case, culprit):
    return [case["reason"]] if case["reason"] else [], [culprit] if case["fault"] else []


@each("groups")
def test_groups(case):
    envelope = fields_of(data := bytes.fromhex(case["envelope"]))
    peer = after_offering(data, task="arithmetic", level=1, reward=0.5)
    assert outcome(peer) == expected(case, peer_id_of(envelope.origin))
    assert len(peer.groups) == (case["reason"] is None)


@each("manifests")
def test_manifests(case, told):
    peer = after_offering(bytes.fromhex(case["envelope"]), beside=())
    assert outcome(peer) == ([case["reason"]], [])
    assert (peer.member.validator.unreadable_revision > 1) == case["upgrade"]
    assert (peer.manifests, peer.member.gossip.store.revision) == ([], 1)
    if "relay" in case["name"]:
        assert "upgrade swarmnode" in told.text


@each("frames")
def test_frames(case):
    async def talk(stream):
        if case["type"] == "GossipFrame":
            await greet(stream)
        await stream.send_all(bytes.fromhex(case["bytes"]))
        with suppress(Unreachable):
            answers.append(await receive_frame(stream, MAX_TURN_BYTES))

    answers = []
    assert outcome(after_a_call(talk)) == expected(case, NEIGHBOUR)
    if case["reason"] == "unsupported_version":
        assert answers == [bytes.fromhex(CASES["version_notice"])]
    else:
        assert len(answers) == (case["reason"] is None)


@pytest.mark.parametrize(
    ("kind", "offer", "is_fetched"),
    [
        ("group", {}, True),
        ("group", {"beside": ()}, False),
        ("group", {"reward": 0}, False),
        ("group", {"reward": 1}, False),
        ("group", {"age": 1800}, False),
        (SUCCESS, {"task": "arithmetic", "level": 1, "reward": 0.25}, True),
        (SUCCESS, {"task": "arithmetic", "level": 1, "reward": 0.24}, False),
        (SUCCESS, {"task": "arithmetic", "level": 1}, False),
        (SUCCESS, {"task": "arithmetic", "reward": 1}, False),
    ],
)
def test_offers_are_fetched_as_the_specification_says(kind, offer, is_fetched):
    sound = (bytes.fromhex(case["envelope"]) for case in CASES["groups"] if not case["reason"])
    peer = after_offering(next(data for data in sound if fields_of(data).kind == kind), **offer)
    assert (len(peer.groups), outcome(peer)) == (is_fetched, ([], []))
