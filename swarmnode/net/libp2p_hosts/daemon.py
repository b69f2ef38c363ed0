"""The transport on go-libp2p, driven through the daemon's control socket."""

import errno
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio
from trio.abc import Stream

from swarmnode.net.libp2p_hosts.daemon_control import (
    MAX_CONTROL_BYTES,
    TIMEOUT_SECONDS,
    DaemonControl,
    contact_of,
)
from swarmnode.net.libp2p_hosts.daemon_listener import Listener
from swarmnode.net.libp2p_hosts.daemon_process import run_daemon
from swarmnode.net.libp2p_hosts.dialer import Dialer
from swarmnode.net.relay.messages import HOP_PROTOCOL
from swarmnode.net.relay.reservation import Reservation
from swarmnode.net.relay.service import RelayService
from swarmnode.net.transport import HostOptions, Members, Transport, receive_frame
from swarmnode.protocol.address import MAX_ADDRESSES, Contact, is_public, parse_peer
from swarmnode.protocol.frames import PROTOCOL_ID

_FOLDER_PREFIX = "swarmnode-daemon-"
_START_SECONDS = 60
_RAW_SHA256_CID = bytes.fromhex("01551220")


@asynccontextmanager
async def open_daemon(options: HostOptions) -> AsyncIterator["DaemonTransport"]:
    async with AsyncExitStack() as stack:
        # Whoever can reach the control socket can act as this node, so it is in a private folder.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=_socket_folder()))
        _remove_stale_folders(Path(folder))
        path = Path(folder, "control")
        control = DaemonControl(path)
        pid = await stack.enter_async_context(run_daemon(options, path))
        await stack.enter_async_context(await control.attach())
        hops = await stack.enter_async_context(control.listen(HOP_PROTOCOL)) if options.is_relay else None
        calls = await stack.enter_async_context(control.listen(PROTOCOL_ID))
        transport = DaemonTransport((await control.identify()).peer_id, control, calls, hops, options)
        transport.daemon = str(path), pid
        async with trio.open_nursery() as nursery:
            for reservation in transport.reservations:
                nursery.start_soon(reservation.keep)
            yield transport
            nursery.cancel_scope.cancel()


def _remove_stale_folders(own: Path) -> None:
    """Removes the folders that killed nodes left: old folders whose control socket has no listener."""
    for folder in own.parent.glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            found = folder.lstat()
            is_old = found.st_uid == os.getuid() and own.stat().st_mtime - found.st_mtime > _START_SECONDS
            if is_old and probe.connect_ex(str(folder / "control")) in (errno.ECONNREFUSED, errno.ENOENT):
                shutil.rmtree(folder)


def _socket_folder() -> str:
    """A temporary folder with a short path, since a Unix socket's path must fit in about 100 bytes."""
    folder = tempfile.gettempdir()
    return folder if len(folder.encode()) < 70 else "/tmp"


def _contacts_of(addresses: Sequence[str]) -> list[Contact]:
    found: dict[str, tuple[str, ...]] = {}
    for contact in map(parse_peer, dict.fromkeys(addresses)):
        found[contact.peer_id] = found.get(contact.peer_id, ()) + contact.addresses
    return [Contact(*item) for item in found.items()]


class DaemonTransport(Transport):
    def __init__(
        self,
        peer_id: str,
        control: DaemonControl,
        calls: Listener,
        hops: Listener | None,
        options: HostOptions,
    ) -> None:
        """`calls` accepts gossip streams. `hops` accepts relay requests, if this host is a relay."""
        self.peer_id, self._hops = peer_id, hops
        self._control, self._calls, self._dialer = control, calls, Dialer(control)
        self._is_behind_nat = options.is_behind_nat
        relays = [relay for relay in _contacts_of(options.relays) if relay.peer_id != peer_id]
        self.reservations = [Reservation(relay, control, self._dialer) for relay in relays]

    async def addresses(self) -> tuple[str, ...]:
        direct = (await self._control.identify()).addresses
        if self._is_behind_nat:  # the router's public address is only of use for hole punching
            direct = tuple(one for one in direct if not (one.startswith("/ip4/") and is_public(one)))
        circuits = [address for one in self.reservations for address in one.addresses][: MAX_ADDRESSES // 2]
        return (*direct[: MAX_ADDRESSES - len(circuits)], *circuits)

    async def open(self, contact: Contact) -> Stream:
        return await self._dialer.open(contact, PROTOCOL_ID)

    async def accept(self) -> tuple[str, Stream]:
        return await self.accept_from(lambda _: True)

    async def accept_from(self, admits: Callable[[str], bool]) -> tuple[str, Stream]:
        return await self._calls.accept_from(admits)

    async def disconnect(self, peer_id: str) -> None:
        await self._control.disconnect(peer_id)

    async def relay_for(self, members: Members, bytes_a_day: int) -> None:
        if self._hops:
            await RelayService(self._control, members, bytes_a_day).serve(self._hops)

    async def provide(self, key: bytes) -> None:
        await self._control.ask(
            "DHT", dht={"type": "PROVIDE", "cid": _RAW_SHA256_CID + key, "timeout": TIMEOUT_SECONDS}
        )

    async def find_providers(self, key: bytes, limit: int) -> list[Contact]:
        query = {"type": "FIND_PROVIDERS", "cid": _RAW_SHA256_CID + key, "timeout": TIMEOUT_SECONDS}
        found = {}
        async with (await self._control.request("DHT", dht=query | {"count": limit + 1}))[1] as stream:
            while True:
                entry = self._control.pb.DHTResponse.FromString(
                    await receive_frame(stream, MAX_CONTROL_BYTES)
                )
                if entry.type == entry.END:
                    break
                contact = contact_of(entry.peer)
                if contact.peer_id != self.peer_id and contact.addresses:
                    found[contact.peer_id] = contact
        return list(found.values())[:limit]
