"""Circuits between real daemons on loopback."""

import os
import socket
from contextlib import AsyncExitStack, suppress

import base58
import pytest
import trio

from swarmnode.errors import SwarmnodeError, innermost
from swarmnode.net.relay import allowance, service
from swarmnode.net.relay.messages import HOP_PROTOCOL, Hop, HopMessage, RelayStatus, receive_message
from swarmnode.net.transport import Unreachable, receive_frame, send_frame
from swarmnode.protocol.frames import MAX_TURN_BYTES
from swarmnode.protocol.identity import Identity
from tests.net.libp2p_hosts.test_transport import connect, contact
from tests.support.hosts import ListedMembers, by_circuit, circuits, new_host, until


@pytest.fixture
def play(tmp_path):
    """Runs `scenario(start)`. A host that is given a relay cannot be found in the DHT, so only two
    such hosts are sure to have no direct line.
    """

    async def main(scenario):
        async def start(relay=None, **options):
            relays = (await contact(relay)).full_addresses() if relay else ()
            return await stack.enter_async_context(new_host(tmp_path, **{"relays": relays} | options))

        with trio.fail_after(120):
            async with AsyncExitStack() as stack:
                await scenario(start)

    return lambda scenario: trio.run(main, scenario)


async def pass_the_largest_frame(sender, receiver):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_frame, sender, frame := os.urandom(MAX_TURN_BYTES))
        assert await receive_frame(receiver, MAX_TURN_BYTES) == frame


async def ask(host, relay, data):
    async with await host._control.open(await contact(relay), HOP_PROTOCOL) as stream:
        await send_frame(stream, data)
        return (await receive_message(stream, HopMessage)).status


def call(peer_id):
    return HopMessage(type=Hop.CONNECT, peer={"id": base58.b58decode(peer_id)}).SerializeToString()


def test_a_circuit_carries_the_largest_frames_both_ways(play):
    async def scenario(start):
        relay = await start(is_relay=True)
        one, other = await start(relay), await start(relay)
        ours, theirs = await connect(one, other, await by_circuit(other))
        await pass_the_largest_frame(ours, theirs)
        await pass_the_largest_frame(theirs, ours)
        assert not await one._control.is_connected(other.peer_id, directly=True)

    play(scenario)


def test_a_node_that_did_not_choose_to_relay_does_not_and_the_asker_says_so(play, told):
    async def is_said():
        return "does not relay" in told.text

    async def scenario(start):
        asker = await start(await start())
        await until(is_said)
        assert not await circuits(asker)

    play(scenario)


@pytest.mark.slow
def test_a_reservation_is_made_again_when_the_relay_is_back(play, tmp_path):
    identity = Identity.generate()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = f"/ip4/127.0.0.1/tcp/{probe.getsockname()[1]}"

    async def scenario(start):
        async def is_lost():
            return not await circuits(member)

        member = await start(relays=(relays := [f"{listen}/p2p/{identity.peer_id}"]))
        for _ in range(2):
            await until(is_lost)
            caller = await start(relays=relays)
            async with new_host(tmp_path, identity, listen, is_relay=True):
                await by_circuit(caller)
                await connect(caller, member, await by_circuit(member))

    play(scenario)


def test_a_relay_refuses_bad_and_endless_requests_and_serves_others(play, told):
    async def scenario(start):
        relay = await start(is_relay=True)
        stranger, member = await start(), await start(relay)
        assert await ask(stranger, relay, call(stranger.peer_id)) == RelayStatus.NO_RESERVATION
        assert await ask(stranger, relay, call("")) == RelayStatus.MALFORMED_MESSAGE
        for junk in (b"\xff", bytes(5000)):
            with pytest.raises(Unreachable):
                await ask(stranger, relay, junk)
        with pytest.raises(Unreachable):
            for _ in range(100 * service.REQUESTS_AT_ONCE):
                await ask(stranger, relay, b"\x08\x07")
        assert f"refused {stranger.peer_id}: too many requests" in told.text
        await connect(await start(relay), member, await by_circuit(member))

    play(scenario)


@pytest.mark.parametrize("limit", ["MAX_CIRCUITS", "MAX_CIRCUITS_PER_PEER"])
def test_a_full_relay_closes_its_idlest_circuit(play, monkeypatch, limit):
    monkeypatch.setattr(service, limit, 2)

    async def scenario(start):
        relay = await start(is_relay=True)
        caller, first, second, third = [await start(relay) for _ in range(4)]
        busy, idle = [await connect(caller, one, await by_circuit(one)) for one in (first, second)]
        await pass_the_largest_frame(*busy)
        await connect(caller, third, await by_circuit(third))
        with pytest.raises(Unreachable):
            await receive_frame(idle[0], 1)
        await pass_the_largest_frame(*busy)

    play(scenario)


def test_a_relay_serves_only_members_and_a_ban_ends_an_open_circuit(play):
    async def scenario(start):
        relay = await start(is_relay=True, members=(members := ListedMembers()))
        one, other, stranger = await start(relay), await start(relay), await start()
        members.strangers.add(stranger.peer_id)
        ours, theirs = await connect(one, other, await by_circuit(other))
        for request in (HopMessage(type=Hop.RESERVE).SerializeToString(), call(other.peer_id)):
            assert await ask(stranger, relay, request) == RelayStatus.PERMISSION_DENIED
        await pass_the_largest_frame(ours, theirs)
        members.banned.add(other.peer_id)
        await send_frame(ours, b"after the ban")
        with pytest.raises(Unreachable):
            await receive_frame(theirs, 100)
        assert await ask(one, relay, call(other.peer_id)) == RelayStatus.PERMISSION_DENIED

    play(scenario)


@pytest.mark.parametrize("limit", ["all together", "one caller"])
def test_a_relay_carries_no_more_than_its_allowance(play, monkeypatch, told, limit):
    room = MAX_TURN_BYTES * 3 // 2
    if limit == "one caller":
        monkeypatch.setattr(allowance, "BYTES_A_DAY_PER_PEER", room)

    async def scenario(start):
        relay = await start(is_relay=True, **{"bytes_a_day": room} if limit == "all together" else {})
        one, other, third = [await start(relay) for _ in range(3)]
        streams = await connect(one, other, await by_circuit(other))
        await pass_the_largest_frame(*streams)
        with pytest.RaisesGroup(Unreachable, flatten_subgroups=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send_until_broken, streams[0])
                await receive_frame(streams[1], MAX_TURN_BYTES)
        assert await ask(one, relay, call(other.peer_id)) == RelayStatus.RESOURCE_LIMIT_EXCEEDED
        expected = RelayStatus.OK if limit == "one caller" else RelayStatus.RESOURCE_LIMIT_EXCEEDED
        assert await ask(third, relay, call(other.peer_id)) == expected

    async def send_until_broken(stream):
        with suppress(Unreachable):
            await send_frame(stream, bytes(MAX_TURN_BYTES))

    play(scenario)
    assert "--max-relay" in told.text


@pytest.mark.slow
def test_a_circuit_ends_at_its_time_limit(play, monkeypatch):
    async def scenario(start):
        relay = await start(is_relay=True)
        one, other = await start(relay), await start(relay)
        _, theirs = await connect(one, other, await by_circuit(other))
        with pytest.raises(Unreachable):
            await receive_frame(theirs, 1)

    monkeypatch.setattr(service, "MAX_CIRCUIT_SECONDS", 8)
    play(scenario)


def test_two_nodes_behind_nat_cannot_share_a_port(play):
    async def scenario(start):
        relay = await start(is_relay=True)
        await start(relay, listen=(await (await start(relay)).addresses())[0])

    with pytest.raises(BaseExceptionGroup) as raised:
        play(scenario)
    assert isinstance(cause := innermost(raised.value), SwarmnodeError) and "Cannot listen" in str(cause)
