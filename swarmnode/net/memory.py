"""A network inside one process, for tests and simulations."""

from collections import defaultdict

import trio
from trio.abc import Stream
from trio.testing import memory_stream_pair

from swarmnode.net.transport import Unreachable
from swarmnode.protocol.address import Contact


class MemoryNetwork:
    def __init__(self) -> None:
        self.hosts: dict[str, MemoryTransport] = {}
        self.links: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._joined = 0

    def join(self, peer_id: str) -> "MemoryTransport":
        self._joined += 1
        self.hosts[peer_id] = MemoryTransport(self, peer_id, f"/dns/host{self._joined}.invalid/tcp/1")
        return self.hosts[peer_id]

    def leave(self, peer_id: str) -> None:
        del self.hosts[peer_id]
        for other in self.links.pop(peer_id, {}):
            del self.links[other][peer_id]


class MemoryTransport:
    def __init__(self, network: MemoryNetwork, peer_id: str, address: str) -> None:
        self.peer_id = peer_id
        self._network, self._address = network, address
        self._keys: set[bytes] = set()
        self._arrivals, self._arrived = trio.open_memory_channel[tuple[str, Stream]](64)

    async def addresses(self) -> tuple[str, ...]:
        await trio.lowlevel.checkpoint()
        return (self._address,)

    async def open(self, contact: Contact) -> Stream:
        hosts, links = self._network.hosts, self._network.links
        other = hosts.get(contact.peer_id)
        if other is None or other is self or hosts.get(self.peer_id) is not self:
            raise Unreachable("no such peer")
        if other.peer_id not in links[self.peer_id] and other._address not in contact.addresses:
            raise Unreachable("the peer is at none of those addresses")
        links[self.peer_id][other.peer_id] = links[other.peer_id][self.peer_id] = None
        ours, theirs = memory_stream_pair()
        await other._arrivals.send((self.peer_id, theirs))
        return ours

    async def accept(self) -> tuple[str, Stream]:
        return await self._arrived.receive()

    async def provide(self, key: bytes) -> None:
        await trio.lowlevel.checkpoint()
        self._keys.add(key)

    async def find_providers(self, key: bytes, limit: int) -> list[Contact]:
        """As in a real DHT, only hosts that some chain of connections leads to can be found."""
        await trio.lowlevel.checkpoint()
        found: list[Contact] = []
        queue, seen = [self.peer_id], {self.peer_id}
        for peer_id in queue:
            host = self._network.hosts.get(peer_id)
            if host is not None and host is not self and key in host._keys:
                found.append(Contact(peer_id, (host._address,)))
            if len(found) == limit:
                break
            fresh = [other for other in self._network.links[peer_id] if other not in seen]
            seen.update(fresh)
            queue += fresh
        return found
