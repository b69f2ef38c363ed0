"""A peer that floods a member with calls is shut out, and one that is only busy is not."""

from contextlib import suppress

import trio

from swarmnode.net.callers import SHUT_OUT_SECONDS
from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.mesh import REQUEST_SECONDS
from swarmnode.net.transport import Unreachable, send_frame
from tests.net.libp2p_hosts.test_transport import contact
from tests.net.test_gossip import start
from tests.support.hosts import new_host
from tests.support.swarms import Peer, in_virtual_time, make_group


def test_a_flooders_groups_are_not_taken_from_anyone_until_it_has_stopped_for_a_while(told):
    async def scenario(nursery):
        network = MemoryNetwork()
        victim = Peer(network, 1)
        honest, flooder = start(nursery, victim, *(Peer(network, n, knows=[victim]) for n in (2, 3)))[1:]
        await trio.sleep(40)
        for _ in range(100):
            with suppress(Unreachable):
                async with await flooder.transport.open(await contact(victim.transport)) as stream:
                    await flooder.member.gossip.call(victim.identity.peer_id, stream)
            await trio.sleep(0.01)
        for number, peer in enumerate((honest, flooder)):
            peer.member.publish_group(make_group(number))
        await trio.sleep(SHUT_OUT_SECONDS - 10)
        assert [group.origin for group in honest.groups] == [flooder.identity.peer_id]
        assert [group.origin for group in victim.groups] == [honest.identity.peer_id]
        assert victim.alive() == {honest.identity.peer_id}
        assert told.text.count(f"{flooder.identity.peer_id} floods this node") == 1
        await trio.sleep(60)
        assert len(victim.groups) == len(victim.alive()) == 2

    in_virtual_time(scenario)


def test_a_member_that_fetches_files_and_archives_at_once_is_slowed_and_not_shut_out(told):
    async def scenario(nursery):
        async def keep_fetching():
            while True:
                await trio.sleep(REQUEST_SECONDS)
                await busy.member.mesh.fetch_chunk(bytes(32), seed.identity.peer_id)

        network = MemoryNetwork()
        seed = Peer(network, 1)
        _, busy = start(nursery, seed, Peer(network, 2, knows=[seed]))
        for _ in range(3):
            await trio.sleep(REQUEST_SECONDS / 3)
            nursery.start_soon(keep_fetching)
        await trio.sleep(300)
        assert seed.member.gossip.rejected["too_fast"] > 64 and "floods" not in told.text

    in_virtual_time(scenario)


def test_the_daemons_refused_streams_are_closed_and_an_admitted_one_gets_past_them(tmp_path):
    async def main():
        async with new_host(tmp_path) as host, new_host(tmp_path) as flooder, new_host(tmp_path) as honest:
            refused = [await flooder.open(await contact(host)) for _ in range(100)]
            ours = await honest.open(await contact(host))
            for stream in (*refused, ours):
                await send_frame(stream, b"hello")
            peer_id, theirs = await host.accept_from(lambda peer_id: peer_id == honest.peer_id)
            assert (peer_id, await theirs.receive_some()) == (honest.peer_id, b"\x05hello")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(host.accept_from, lambda _: False)
                for stream in refused:
                    with suppress(trio.BrokenResourceError):
                        assert await stream.receive_some() == b""
                nursery.cancel_scope.cancel()

    async def in_time():
        with trio.fail_after(120):
            await main()

    trio.run(in_time)
