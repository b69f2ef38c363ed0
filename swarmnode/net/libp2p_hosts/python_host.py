"""The transport on py-libp2p. It needs no daemon or Unix socket, so it runs on native Windows."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import trio
from libp2p import new_host
from libp2p.crypto import ed25519, x25519
from libp2p.custom_types import TProtocol
from libp2p.discovery.events.peerDiscovery import peerDiscovery
from libp2p.discovery.mdns.mdns import create_mdns_discovery
from libp2p.exceptions import MultiError
from libp2p.kad_dht.kad_dht import DHTMode, KadDHT
from libp2p.network.stream.exceptions import StreamEOF
from libp2p.peer.id import ID
from libp2p.peer.peerinfo import PeerInfo
from libp2p.security.noise import transport as noise
from libp2p.security.noise.exceptions import PeerIDMismatchesPubkey
from libp2p.tools.anyio_service import background_trio_service
from multiaddr import Multiaddr
from trio.abc import Stream

from swarmnode.errors import SwarmnodeError
from swarmnode.net.interfaces import can_listen, expand
from swarmnode.net.transport import HostOptions, Transport, Unreachable, WrongPeer
from swarmnode.protocol.address import Contact, dialable, is_relayed
from swarmnode.protocol.frames import PROTOCOL_ID

_DIAL_SECONDS, _LOOKUP_SECONDS, _CLOSE_SECONDS = 8, 20, 2
_SHA256_MULTIHASH = "1220"
_MAX_DISCOVERED = 64


@asynccontextmanager
async def open_python_host(options: HostOptions) -> AsyncIterator["PythonTransport"]:
    # py-libp2p would bind a port that another node holds, and each would get half the dials.
    for address in options.listen:
        if "/tcp/" not in address or not can_listen(address):
            raise SwarmnodeError(
                f"Cannot listen on {address}: it is not a free TCP port. Choose another --listen."
            )
    logging.getLogger("libp2p").setLevel(logging.CRITICAL)  # it reports each failed dial as an error
    keys = ed25519.create_new_key_pair(options.key_file.read_bytes()[4:36])
    # Noise only: the default also offers plain text.
    security = {
        noise.PROTOCOL_ID: noise.Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
    }
    host: Any = new_host(
        key_pair=keys,
        sec_opt=security,
        enable_upnp=options.upnp,
        announce_addrs=[Multiaddr(address) for address in options.announce] or None,
    )
    listen = options.listen
    if options.lan_discovery:
        # Use our own service name, or IPFS nodes would answer.
        host.mDNS = create_mdns_discovery(
            host.get_network(), private_network_fingerprint="swarmnode", host=host
        )
        listen = expand(listen)  # mDNS announces these unchanged, so they must not be wildcards
    transport = PythonTransport(host, options)
    async with (
        host.run([Multiaddr(address) for address in listen]),
        background_trio_service(transport.dht),
    ):
        yield transport


class PythonTransport(Transport):
    def __init__(self, host: Any, options: HostOptions) -> None:
        self.peer_id = str(host.get_id())
        self.dht = KadDHT(host, DHTMode.SERVER)
        self._discovered: list[Contact] = []
        self._host, self._announce = host, tuple(options.announce)
        self._arrivals, self._arrived = trio.open_memory_channel[tuple[str, Stream]](64)
        host.set_stream_handler(TProtocol(PROTOCOL_ID), self._on_stream)
        if options.lan_discovery:
            peerDiscovery.register_peer_discovered_handler(self._on_discovered)

    async def addresses(self) -> tuple[str, ...]:
        await trio.lowlevel.checkpoint()
        own = (str(address).partition("/p2p/")[0] for address in self._host.get_addrs())
        return self._announce or dialable(self.peer_id, tuple(expand(own))).addresses

    async def open(self, contact: Contact) -> Stream:
        with _as_unreachable(), trio.fail_after(_DIAL_SECONDS):
            peer, network = ID.from_base58(contact.peer_id), self._host.get_network()
            if not self._host.is_peer_connected(peer):
                direct = [
                    Multiaddr(one) for one in contact.addresses if "/tcp/" in one and not is_relayed(one)
                ]
                network.unblock_peer(peer)  # the library blocks a peer for a minute after a failed dial
                self._host.get_peerstore().clear_addrs(peer)
                await self._host.connect(PeerInfo(peer, direct))
                await self.dht.routing_table.add_peer(PeerInfo(peer, direct), skip_server_mode_check=True)
            return _PythonStream(await self._host.new_stream(peer, [TProtocol(PROTOCOL_ID)]))

    async def accept(self) -> tuple[str, Stream]:
        return await self._arrived.receive()

    async def disconnect(self, peer_id: str) -> None:
        with suppress(Unreachable), _as_unreachable(), trio.fail_after(_CLOSE_SECONDS):
            await self._host.disconnect(ID.from_base58(peer_id))

    def discovered(self) -> list[Contact]:
        found, self._discovered = self._discovered, []
        return found

    async def provide(self, key: bytes) -> None:
        with _as_unreachable(), trio.fail_after(_LOOKUP_SECONDS):
            await self.dht.provide(_SHA256_MULTIHASH + key.hex())

    async def find_providers(self, key: bytes, limit: int) -> list[Contact]:
        with _as_unreachable(), trio.fail_after(_LOOKUP_SECONDS):
            providers = await self.dht.find_providers(_SHA256_MULTIHASH + key.hex(), limit + 1)
        found = {contact.peer_id: contact for contact in map(_contact, providers) if contact.addresses}
        return [contact for peer_id, contact in found.items() if peer_id != self.peer_id][:limit]

    async def _on_stream(self, stream: Any) -> None:
        ours = _PythonStream(stream)
        try:
            self._arrivals.send_nowait((str(stream.muxed_conn.peer_id), ours))
        except trio.WouldBlock:
            await ours.aclose()
        await ours.closed.wait()  # the library closes a stream when its handler returns

    def _on_discovered(self, info: PeerInfo) -> None:
        if len(self._discovered) < _MAX_DISCOVERED:
            self._discovered.append(_contact(info))


class _PythonStream(Stream):
    def __init__(self, stream: Any) -> None:
        self.closed = trio.Event()
        self._stream = stream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with _as_unreachable():
            await self._stream.write(bytes(data))

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        with _as_unreachable(), suppress(StreamEOF):
            return bytes(await self._stream.read(max_bytes or 65536))
        return b""

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        with suppress(Unreachable), _as_unreachable(), trio.CancelScope(shield=True):
            with trio.move_on_after(_CLOSE_SECONDS):
                await self._stream.close()
        self.closed.set()


@contextmanager
def _as_unreachable() -> Iterator[None]:
    """Turns any py-libp2p error into Unreachable: they share no base class, and a peer can cause most."""
    try:
        yield
    except Exception as error:
        raise (WrongPeer if _is_wrong_peer(error) else Unreachable)(repr(error)) from error


def _is_wrong_peer(error: BaseException) -> bool:
    """Searches for a peer id mismatch. py-libp2p nests that error, and collects one for each address."""
    if isinstance(error, MultiError):
        return any(map(_is_wrong_peer, error.errors))
    cause = error.__cause__
    return isinstance(error, PeerIDMismatchesPubkey) or (cause is not None and _is_wrong_peer(cause))


def _contact(info: PeerInfo) -> Contact:
    peer_id = str(info.peer_id)
    return dialable(peer_id, tuple(str(address).removesuffix(f"/p2p/{peer_id}") for address in info.addrs))
