"""A bare host behind NAT, which prints what happens to it.

    python -m tests.support.echo FOLDER RELAY[,RELAY...] [PEER]

It sends every frame back. Given a peer, it sends that one the largest frame, and waits for a direct line.
"""

import os
import sys
from pathlib import Path

import trio

from swarmnode.net.transport import receive_frame, send_frame
from swarmnode.protocol.address import parse_peer
from swarmnode.protocol.frames import MAX_TURN_BYTES
from tests.support.hosts import by_circuit, new_host, until


async def main(folder, relays, peer=None):
    async with new_host(Path(folder), listen="/ip4/0.0.0.0/tcp/4001", relays=relays.split(",")) as host:
        print("At", (await by_circuit(host)).full_addresses()[0], flush=True)
        while not peer:
            async with (await host.accept())[1] as stream:
                await send_frame(stream, await receive_frame(stream, MAX_TURN_BYTES))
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
