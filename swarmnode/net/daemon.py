"""The transport on go-libp2p, driven through the daemon's control socket."""

import errno
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import base58
import trio
from cachetools import FIFOCache
from multiaddr import Multiaddr
from multiaddr.exceptions import Error as MultiaddrError
from trio.abc import Stream

from swarmnode.errors import SwarmnodeError
from swarmnode.net.daemon_process import control_messages, run_daemon
from swarmnode.net.interfaces import any_port_is_open
from swarmnode.net.transport import HostOptions, Transport, Unreachable, WrongPeer, receive_frame, send_frame
from swarmnode.protocol.address import Contact, dialable
from swarmnode.protocol.frames import PROTOCOL_ID

_FOLDER_PREFIX = "swarmnode-daemon-"
_START_SECONDS = 60
_TIMEOUT_SECONDS = 8
_MAX_FAILED_PEERS = 1024
_PROBES_BEFORE_RESTART = 5
_MAX_CONTROL_BYTES = 1024 * 1024
_RAW_SHA256_CID = bytes.fromhex("01551220")


@asynccontextmanager
async def open_daemon(options: HostOptions) -> AsyncIterator["DaemonTransport"]:
    # Whoever can reach the control socket can act as this node, so it is in a private folder.
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=_socket_folder()) as folder:
        _remove_stale_folders(Path(folder))
        control, inbound = Path(folder, "control"), Path(folder, "inbound")
        async with run_daemon(options, control):
            with trio.socket.socket(trio.socket.AF_UNIX) as server:
                await server.bind(str(inbound))
                server.listen(64)
                transport = DaemonTransport(control, trio.SocketListener(server))
                async with await transport.attach(inbound):
                    yield transport


def _remove_stale_folders(own: Path) -> None:
    """A killed node leaves its folder behind. Remove old ones whose control socket has no listener."""
    for folder in own.parent.glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            found = folder.lstat()
            is_old = found.st_uid == os.getuid() and own.stat().st_mtime - found.st_mtime > _START_SECONDS
            if is_old and probe.connect_ex(str(folder / "control")) in (errno.ECONNREFUSED, errno.ENOENT):
                shutil.rmtree(folder)


def _socket_folder() -> str:
    """A Unix socket's whole path must fit in about 100 bytes."""
    folder = tempfile.gettempdir()
    return folder if len(folder.encode()) < 70 else "/tmp"


class DaemonTransport(Transport):
    def __init__(self, control: Path, listener: trio.SocketListener) -> None:
        self.peer_id = ""
        self._control, self._listener = control, listener
        self._pb = control_messages()
        # For each peer whose last dial failed: how many probes since then found no open port.
        self._failed_probes = FIFOCache[str, int](_MAX_FAILED_PEERS)

    async def attach(self, inbound: Path) -> Stream:
        """Wait for the daemon and register for incoming streams. It runs while the result stays open."""
        while True:
            with suppress(Unreachable):
                identity = await self._ask("IDENTIFY")
                break
            await trio.sleep(0.02)
        self.peer_id = base58.b58encode(identity.identify.id).decode()
        path = str(inbound).encode()
        address = bytes.fromhex("9003") + bytes([len(path)]) + path  # /unix, with its leading slash
        await self._ask(
            "STREAM_HANDLER", streamHandler={"addr": address, "proto": [PROTOCOL_ID], "balanced": False}
        )
        keepalive = await self._dial_control()
        await send_frame(keepalive, self._pb.Request(type="PERSISTENT_CONN_UPGRADE").SerializeToString())
        return keepalive

    async def addresses(self) -> tuple[str, ...]:
        return _contact((await self._ask("IDENTIFY")).identify).addresses

    async def open(self, contact: Contact) -> Stream:
        # Each failed dial lengthens the daemon's backoff for that address, up to five minutes, and the
        # backoff cannot be cleared. So after one failure, dial only once a probe finds the port open.
        peer_id, probes = contact.peer_id, self._failed_probes.pop(contact.peer_id, None)
        self._failed_probes[peer_id] = 0
        needs_probe = probes is not None and base58.b58decode(peer_id) not in await self._connected()
        if needs_probe and not await any_port_is_open(contact.addresses):
            self._failed_probes[peer_id] = (probes or 0) + 1
            raise Unreachable("no address answers")
        try:
            stream = await self._open(contact)
        except Unreachable as error:
            # The daemon's own dials to relays also cause backoff. Only a restart clears it, and that
            # costs nothing while there are no connections.
            was_long_absent = (probes or 0) >= _PROBES_BEFORE_RESTART
            if was_long_absent and "dial backoff" in str(error) and not await self._connected():
                raise SwarmnodeError("A peer is back, and the daemon would not dial it.") from None
            raise
        self._failed_probes.pop(peer_id, None)
        return stream

    async def _connected(self) -> list[bytes]:
        return [peer.id for peer in (await self._ask("LIST_PEERS")).peers]

    async def _open(self, contact: Contact) -> Stream:
        peer = {"peer": base58.b58decode(contact.peer_id), "timeout": _TIMEOUT_SECONDS}
        if contact.addresses:
            addresses = [Multiaddr(address).to_bytes() for address in contact.addresses]
            await self._ask("CONNECT", connect=peer | {"addrs": addresses})
        return (await self._request("STREAM_OPEN", streamOpen=peer | {"proto": [PROTOCOL_ID]}))[1]

    async def accept(self) -> tuple[str, Stream]:
        while True:
            stream = await self._listener.accept()
            try:
                info = self._pb.StreamInfo.FromString(await receive_frame(stream, _MAX_CONTROL_BYTES))
            except Unreachable:
                await stream.aclose()
            else:
                return base58.b58encode(info.peer).decode(), stream

    async def disconnect(self, peer_id: str) -> None:
        with suppress(Unreachable):
            await self._ask("DISCONNECT", disconnect={"peer": base58.b58decode(peer_id)})

    async def provide(self, key: bytes) -> None:
        await self._ask(
            "DHT", dht={"type": "PROVIDE", "cid": _RAW_SHA256_CID + key, "timeout": _TIMEOUT_SECONDS}
        )

    async def find_providers(self, key: bytes, limit: int) -> list[Contact]:
        query = {"type": "FIND_PROVIDERS", "cid": _RAW_SHA256_CID + key, "timeout": _TIMEOUT_SECONDS}
        found = {}
        async with (await self._request("DHT", dht=query | {"count": limit + 1}))[1] as stream:
            while True:
                entry = self._pb.DHTResponse.FromString(await receive_frame(stream, _MAX_CONTROL_BYTES))
                if entry.type == entry.END:
                    break
                contact = _contact(entry.peer)
                if contact.peer_id != self.peer_id and contact.addresses:
                    found[contact.peer_id] = contact
        return list(found.values())[:limit]

    async def _ask(self, kind: str, **body: Any) -> Any:
        response, stream = await self._request(kind, **body)
        await stream.aclose()
        return response

    async def _request(self, kind: str, **body: Any) -> tuple[Any, Stream]:
        stream = await self._dial_control()
        try:
            await send_frame(stream, self._pb.Request(type=kind, **body).SerializeToString())
            response = self._pb.Response.FromString(await receive_frame(stream, _MAX_CONTROL_BYTES))
            if response.type == response.ERROR:
                message = response.error.msg  # the daemon has no error codes
                raise WrongPeer(message) if "peer id mismatch" in message.lower() else Unreachable(message)
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return response, stream

    async def _dial_control(self) -> Stream:
        try:
            return await trio.open_unix_socket(str(self._control))
        except OSError as error:
            raise Unreachable("the daemon does not answer") from error


def _contact(info: Any) -> Contact:
    addresses = []
    for packed in info.addrs:
        with suppress(ValueError, LookupError, MultiaddrError):
            addresses.append(str(Multiaddr(packed)))
    return dialable(base58.b58encode(info.id).decode(), tuple(addresses))
