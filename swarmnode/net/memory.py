"""A network inside one process, for tests and simulations, with latency, loss and partitions."""

import random
from collections import defaultdict, deque

import trio
from trio.abc import Stream

from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.address import Contact


class MemoryNetwork:
    """Connects MemoryTransports. As in libp2p, streams are reliable, so a lost frame breaks its stream."""

    def __init__(self, latency: float = 0.0, loss: float = 0.0, seed: int = 0) -> None:
        self.hosts: dict[str, MemoryTransport] = {}
        self.links: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.sides: dict[str, int] = {}  # each host's network partition, 0 if unlisted
        self.bytes_sent = 0
        self.latency, self._loss, self._rng = latency, loss, random.Random(seed)
        self._addresses: dict[str, str] = {}

    def address_of(self, peer_id: str) -> str:
        return self._addresses.setdefault(peer_id, f"/dns/host{len(self._addresses)}.invalid/tcp/1")

    def join(self, peer_id: str) -> "MemoryTransport":
        self.hosts[peer_id] = MemoryTransport(self, peer_id, self.address_of(peer_id))
        return self.hosts[peer_id]

    def leave(self, peer_id: str) -> None:
        del self.hosts[peer_id]
        for other in self.links.pop(peer_id, {}):
            del self.links[other][peer_id]

    def connects(self, one: str, other: str) -> bool:
        return (
            one in self.hosts and other in self.hosts and self.sides.get(one, 0) == self.sides.get(other, 0)
        )

    def delivers(self, sender: str, receiver: str, size: int) -> bool:
        self.bytes_sent += size
        return self.connects(sender, receiver) and not (self._loss and self._rng.random() < self._loss)


class MemoryTransport(Transport):
    def __init__(self, network: MemoryNetwork, peer_id: str, address: str) -> None:
        self.peer_id = peer_id
        self._network, self._address = network, address
        self._keys: set[bytes] = set()
        self._arrivals, self._arrived = trio.open_memory_channel[tuple[str, Stream]](64)

    async def addresses(self) -> tuple[str, ...]:
        await trio.lowlevel.checkpoint()
        return (self._address,)

    async def open(self, contact: Contact) -> Stream:
        network, links = self._network, self._network.links
        other = network.hosts.get(contact.peer_id)
        if other is None or other is self or not network.connects(self.peer_id, other.peer_id):
            raise Unreachable("no such peer")
        if other.peer_id not in links[self.peer_id] and other._address not in contact.addresses:
            raise Unreachable("the peer is at none of those addresses")
        links[self.peer_id][other.peer_id] = links[other.peer_id][self.peer_id] = None
        ours, theirs = _MemoryStream(network, self.peer_id), _MemoryStream(network, other.peer_id)
        ours.other, theirs.other = theirs, ours
        await other._arrivals.send((self.peer_id, theirs))
        return ours

    async def accept(self) -> tuple[str, Stream]:
        return await self._arrived.receive()

    async def disconnect(self, peer_id: str) -> None:
        self._network.links[self.peer_id].pop(peer_id, None)
        self._network.links[peer_id].pop(self.peer_id, None)

    async def provide(self, key: bytes) -> None:
        await trio.lowlevel.checkpoint()
        self._keys.add(key)

    async def find_providers(self, key: bytes, limit: int) -> list[Contact]:
        """As in a real DHT, only hosts that some chain of connections leads to can be found."""
        await trio.lowlevel.checkpoint()
        network = self._network
        found: list[Contact] = []
        queue, seen = [self.peer_id], {self.peer_id}
        for peer_id in queue:
            if not network.connects(self.peer_id, peer_id):
                continue
            host = network.hosts[peer_id]
            if host is not self and key in host._keys:
                found.append(Contact(peer_id, (host._address,)))
            if len(found) == limit:
                break
            fresh = [other for other in network.links[peer_id] if other not in seen]
            seen.update(fresh)
            queue += fresh
        return found


class _MemoryStream(Stream):
    """One end of a stream. To keep large simulations fast, it yields to trio only when it must wait."""

    other: "_MemoryStream"

    def __init__(self, network: MemoryNetwork, peer_id: str) -> None:
        self._network, self._peer_id = network, peer_id
        self._incoming: deque[tuple[float, memoryview]] = deque()  # arrival time and data; empty means EOF
        self._reader = trio.lowlevel.ParkingLot()
        self._closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._closed:
            raise trio.ClosedResourceError
        if not self._network.delivers(self._peer_id, self.other._peer_id, len(data)):
            self._enqueue(b"")
            await self.aclose()
        elif data:
            self.other._enqueue(bytes(data))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while not self._incoming:
            await self._reader.park()
        arrival, data = self._incoming[0]
        if self._network.latency and arrival > trio.current_time():
            await trio.sleep_until(arrival)
        part = data[:max_bytes]
        if len(part) == len(data) > 0:
            self._incoming.popleft()
        else:
            self._incoming[0] = (arrival, data[len(part) :])
        return bytes(part)

    async def aclose(self) -> None:
        if not self._closed:
            self._closed = True
            self.other._enqueue(b"")

    def _enqueue(self, data: bytes) -> None:
        self._incoming.append((trio.current_time() + self._network.latency, memoryview(data)))
        self._reader.unpark()
