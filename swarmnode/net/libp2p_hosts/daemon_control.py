"""The client of the go-libp2p daemon's control socket: requests, and streams in both directions."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import base58
import trio
from multiaddr import Multiaddr
from multiaddr.exceptions import Error as MultiaddrError
from trio.abc import Stream

from swarmnode.net.libp2p_hosts.daemon_listener import Listener
from swarmnode.net.libp2p_hosts.daemon_process import control_messages
from swarmnode.net.transport import Unreachable, WrongPeer, receive_frame, send_frame
from swarmnode.protocol.address import Contact, dialable

TIMEOUT_SECONDS = 8
MAX_CONTROL_BYTES = 1024 * 1024
_BACKLOG = 1024  # the daemon resets a stream that finds the backlog full
_CIRCUIT = bytes.fromhex("a202")  # /p2p-circuit


class DaemonControl:
    def __init__(self, path: Path) -> None:
        self.pb = control_messages()
        self._path, self._listeners = path, 0

    async def attach(self) -> Stream:
        """Waits for the daemon to start. The daemon keeps running while the returned stream is open."""
        while True:
            with suppress(Unreachable):
                keepalive = await self._dial()
                await send_frame(
                    keepalive, self.pb.Request(type="PERSISTENT_CONN_UPGRADE").SerializeToString()
                )
                return keepalive
            await trio.sleep(0.02)

    async def identify(self) -> Contact:
        return contact_of((await self.ask("IDENTIFY")).identify)

    async def is_connected(self, peer_id: str, directly: bool = False) -> bool:
        key = base58.b58decode(peer_id)
        return any(
            peer.id == key and not (directly and peer.addrs[0].endswith(_CIRCUIT))
            for peer in (await self.ask("LIST_PEERS")).peers
        )

    async def has_connections(self) -> bool:
        return bool((await self.ask("LIST_PEERS")).peers)

    async def open(self, contact: Contact, protocol: str) -> Stream:
        peer = {"peer": base58.b58decode(contact.peer_id), "timeout": TIMEOUT_SECONDS}
        if contact.addresses:
            addresses = [Multiaddr(address).to_bytes() for address in contact.addresses]
            await self.ask("CONNECT", connect=peer | {"addrs": addresses})
        return (await self.request("STREAM_OPEN", streamOpen=peer | {"proto": [protocol]}))[1]

    async def disconnect(self, peer_id: str) -> None:
        with suppress(Unreachable):
            await self.ask("DISCONNECT", disconnect={"peer": base58.b58decode(peer_id)})

    async def protect(self, peer_id: str) -> None:
        """Asks the daemon to close this peer's connection last when it has too many connections."""
        tag = {"type": "TAG_PEER", "peer": base58.b58decode(peer_id), "tag": "swarmnode", "weight": 100}
        await self.ask("CONNMANAGER", connManager=tag)

    @asynccontextmanager
    async def listen(self, protocol: str) -> AsyncIterator[Listener]:
        self._listeners += 1
        path = bytes(self._path.with_name(f"in{self._listeners}"))
        with socket.socket(socket.AF_UNIX) as server:
            server.setblocking(False)
            server.bind(path)
            server.listen(_BACKLOG)
            address = bytes.fromhex("9003") + bytes([len(path)]) + path  # /unix, with its leading slash
            await self.ask(
                "STREAM_HANDLER", streamHandler={"addr": address, "proto": [protocol], "balanced": False}
            )
            yield Listener(server)

    async def ask(self, kind: str, **body: Any) -> Any:
        """Sends one request, and returns the daemon's response."""
        response, stream = await self.request(kind, **body)
        await stream.aclose()
        return response

    async def request(self, kind: str, **body: Any) -> tuple[Any, Stream]:
        """Like `ask`, but also returns the open stream, which the caller must close."""
        stream = await self._dial()
        try:
            await send_frame(stream, self.pb.Request(type=kind, **body).SerializeToString())
            response = self.pb.Response.FromString(await receive_frame(stream, MAX_CONTROL_BYTES))
            if response.type == response.ERROR:
                message = response.error.msg  # the daemon has no error codes
                raise WrongPeer(message) if "peer id mismatch" in message.lower() else Unreachable(message)
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return response, stream

    async def _dial(self) -> Stream:
        try:
            return await trio.open_unix_socket(str(self._path))
        except OSError as error:
            raise Unreachable("the daemon does not answer") from error


def contact_of(info: Any) -> Contact:
    addresses = []
    for packed in info.addrs:
        with suppress(ValueError, LookupError, MultiaddrError):
            addresses.append(str(Multiaddr(packed)))
    return dialable(base58.b58encode(info.id).decode(), tuple(addresses))
