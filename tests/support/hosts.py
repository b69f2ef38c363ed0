"""Real libp2p daemons under new keys, with nothing above them."""

from contextlib import asynccontextmanager

import trio

from swarmnode.net.hosts import open_host
from swarmnode.net.transport import HostOptions
from swarmnode.protocol.address import Contact, is_relayed
from swarmnode.protocol.identity import Identity
from tests.support.lab import LOOPBACK


@asynccontextmanager
async def new_host(folder, identity=None, listen=LOOPBACK, **options):
    identity = identity or Identity.generate()
    (key_file := folder / f"{identity.peer_id}.key").write_bytes(identity.to_key_file())
    async with open_host("daemon", HostOptions(key_file, [listen], **options)) as host:
        yield host


async def until(condition):
    while not (result := await condition()):
        await trio.sleep(0.05)
    return result


async def circuits(host):
    return tuple(filter(is_relayed, await host.addresses()))


async def by_circuit(host):
    """Waits for a reservation, and gives no other way to the host."""
    return Contact(host.peer_id, await until(lambda: circuits(host)))
