"""Real libp2p daemons under new keys, with nothing above them."""

from contextlib import asynccontextmanager

import trio

from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.net.transport import HostOptions
from swarmnode.protocol.address import Contact, is_relayed
from swarmnode.protocol.identity import Identity
from tests.support.lab import LOOPBACK


class ListedMembers:
    """Everyone holds the invite but the `strangers`."""

    def __init__(self):
        self.strangers, self.banned = set(), set()

    def is_shut_out(self, peer_id):
        return peer_id in self.banned

    async def holds_the_invite(self, peer_id):
        return peer_id not in self.strangers


@asynccontextmanager
async def new_host(folder, identity=None, listen=LOOPBACK, members=None, bytes_a_day=10**11, **options):
    identity = identity or Identity.generate()
    (key_file := folder / f"{identity.peer_id}.key").write_bytes(identity.to_key_file())
    async with (
        open_host("daemon", HostOptions(key_file, [listen], **options)) as host,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(host.relay_for, members or ListedMembers(), bytes_a_day)
        yield host
        nursery.cancel_scope.cancel()


async def until(condition):
    while not (result := await condition()):
        await trio.sleep(0.05)
    return result


async def circuits(host):
    return tuple(filter(is_relayed, await host.addresses()))


async def by_circuit(host):
    """Waits for a reservation, and gives no other way to the host."""
    return Contact(host.peer_id, await until(lambda: circuits(host)))
