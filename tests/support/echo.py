"""A host behind NAT that greets the relays of `starter` and has no other gossip. It prints what happens.

    python -m tests.support.echo FOLDER RELAY[,RELAY...] [PEER]

It sends every frame back. Given a peer, it sends that one the largest frame, and waits for a direct line.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import trio

from swarmnode.net.transport import Unreachable, receive_frame, send_frame
from swarmnode.protocol.address import parse_peer
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.frames import MAX_TURN_BYTES, Hello, membership_proof
from tests.support.hosts import by_circuit, new_host, until
from tests.support.swarms import SWARM


async def echo(host, peer_id, stream):
    """A relay asks for the proof of membership. Anything else is sent back."""
    async with stream:
        frame = await receive_frame(stream, MAX_TURN_BYTES)
        with suppress(Rejected):
            Hello.read(frame, membership_proof(None, SWARM, peer_id, host.peer_id))
            await send_frame(
                stream, Hello(proof=membership_proof(None, SWARM, host.peer_id, peer_id), room=0).encode()
            )
            frame = b""
        await send_frame(stream, frame)


async def keep_echoing(host):
    while True:
        with suppress(Unreachable):
            await echo(host, *await host.accept())


async def main(folder, relays, peer=None):
    async with (
        new_host(Path(folder), listen="/ip4/0.0.0.0/tcp/4001", relays=relays.split(",")) as host,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(keep_echoing, host)
        print("At", (await by_circuit(host)).full_addresses()[0], flush=True)
        if not peer:
            await trio.sleep_forever()
        contact, frame, started = parse_peer(peer), os.urandom(MAX_TURN_BYTES), trio.current_time()
        async with await host.open(contact) as stream:
            await send_frame(stream, frame)
            assert await receive_frame(stream, MAX_TURN_BYTES) == frame
        print(f"Echoed in {trio.current_time() - started:.2f} s", flush=True)

        async def is_direct():
            await trio.sleep(2)
            if await host._control.is_connected(contact.peer_id, directly=True):
                return True
            # Only a new circuit starts a hole punch, and the ends may not have known their addresses yet.
            await host.disconnect(contact.peer_id)
            async with await host.open(contact) as stream:
                await send_frame(stream, b"")
                await receive_frame(stream, 0)
            return False

        await until(is_direct)
        print("Direct", flush=True)
        await trio.sleep_forever()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
