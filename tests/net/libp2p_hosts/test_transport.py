"""The contract that every transport keeps, run on the memory network and on real libp2p daemons."""

import itertools
import socket
from contextlib import AsyncExitStack

import pytest
import trio

from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.net.memory import MemoryNetwork, MemoryTransport
from swarmnode.net.transport import HostOptions, Unreachable, WrongPeer, receive_frame, send_frame
from swarmnode.protocol.address import Contact
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.identity import Identity

IDENTITIES = [Identity(bytes([number]) * 32) for number in range(4)]


@pytest.fixture(params=["memory", "daemon", "libp2p"])
def with_hosts(request, tmp_path):
    network = MemoryNetwork()

    async def start(identity, stack):
        if request.param == "memory":
            return network.join(identity.peer_id)
        key_file = tmp_path / identity.peer_id
        key_file.write_bytes(identity.to_key_file())
        return await stack.enter_async_context(
            open_host(request.param, HostOptions(key_file, ["/ip4/127.0.0.1/tcp/0"]))
        )

    async def main(count, scenario):
        with trio.fail_after(120):
            async with AsyncExitStack() as stack:
                await scenario(*[await start(identity, stack) for identity in IDENTITIES[:count]])

    return lambda count, scenario: trio.run(main, count, scenario)


async def contact(host):
    return Contact(host.peer_id, await host.addresses())


async def connect(caller, listener, how=None):
    ours = await caller.open(how or await contact(listener))
    await send_frame(ours, b"hello")
    peer_id, theirs = await listener.accept()
    assert (peer_id, await receive_frame(theirs, 5)) == (caller.peer_id, b"hello")
    return ours, theirs


def test_a_host_has_the_peer_id_of_its_key(with_hosts):
    async def scenario(host):
        assert host.peer_id == IDENTITIES[0].peer_id

    with_hosts(1, scenario)


def test_frames_arrive_whole_and_in_order_until_the_stream_closes(with_hosts):
    frames = [b"", bytes(127), bytes(128), bytes(range(256)) * 8000]

    async def send_and_close(stream):
        async with stream:
            for frame in frames:
                await send_frame(stream, frame)

    async def scenario(one, other):
        ours, theirs = await connect(one, other)
        async with ours, trio.open_nursery() as nursery:
            nursery.start_soon(send_and_close, theirs)
            assert [await receive_frame(ours, 2**21) for _ in frames] == frames
            with pytest.raises(Unreachable):
                await receive_frame(ours, 1)

    with_hosts(2, scenario)


def test_an_oversized_frame_is_refused_from_its_length_alone(with_hosts):
    async def scenario(one, other):
        ours, theirs = await connect(one, other)
        await ours.send_all(b"\xff\xff\xff\x7f")
        with pytest.raises(Rejected, match="oversized"):
            await receive_frame(theirs, 2**21)

    with_hosts(2, scenario)


def test_a_connected_peer_can_be_called_back_without_an_address(with_hosts):
    async def scenario(one, other):
        with pytest.raises(Unreachable):
            await other.open(Contact(one.peer_id))
        await connect(one, other)
        await connect(other, one, Contact(one.peer_id))

    with_hosts(2, scenario)


def test_a_host_with_another_key_cannot_answer_for_a_peer(with_hosts):
    async def scenario(one, impostor):
        with pytest.raises(Unreachable if isinstance(one, MemoryTransport) else WrongPeer):
            await one.open(Contact(IDENTITIES[3].peer_id, await impostor.addresses()))

    with_hosts(2, scenario)


def test_a_closed_port_is_not_taken_for_a_wrong_peer(with_hosts):
    async def scenario(one):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            address = f"/ip4/127.0.0.1/tcp/{closed.getsockname()[1]}"
            with pytest.raises(Unreachable) as raised:
                await one.open(Contact(IDENTITIES[3].peer_id, (address,)))
        assert not isinstance(raised.value, WrongPeer)

    with_hosts(1, scenario)


def test_providers_are_found_through_one_known_peer(with_hosts):
    key = bytes(range(32))

    async def scenario(first, second, third, stranger):
        for caller, listener in itertools.pairwise((first, second, third)):
            await connect(caller, listener)
        while not (found := await third.find_providers(key, 8)):
            await trio.sleep(0.2)
            await first.provide(key)
        assert [provider.peer_id for provider in found] == [first.peer_id]
        await connect(third, first, found[0])
        assert await third.find_providers(bytes(32), 8) == []
        assert await stranger.find_providers(key, 8) == []

    with_hosts(4, scenario)
