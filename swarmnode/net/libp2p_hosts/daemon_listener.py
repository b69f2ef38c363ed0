"""Accepts the streams that peers open. For each stream the daemon connects here and sends the peer's id.

The daemon cannot block a peer, so refusing a stream must be cheap. Most of that cost is in waking up and in
trio's checkpoints, so this module uses plain sockets, and under load accepts streams in batches.
"""

import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache

import base58
import trio
from trio.abc import ReceiveStream, Stream

from swarmnode.net.libp2p_hosts.daemon_process import control_messages
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import Unreachable, receive_frame

_MAX_INFO_BYTES = 4096
_WAKE_UPS_PER_SECOND, _WAKE_UP_BURST = 10, 32
_REFUSALS_BETWEEN_CHECKPOINTS = 64


class Listener:
    def __init__(self, server: socket.socket) -> None:
        self._server = server
        self._wake_ups = TokenBucket(_WAKE_UPS_PER_SECOND, _WAKE_UP_BURST)

    async def accept_from(self, admits: Callable[[str], bool]) -> tuple[str, Stream]:
        while True:
            await trio.lowlevel.checkpoint()
            for _ in range(_REFUSALS_BETWEEN_CHECKPOINTS):
                with ExitStack() as stack, suppress(Unreachable):
                    connection = stack.enter_context(await self._next_connection())
                    peer_id = _peer_of(await receive_frame(_PlainReader(connection), _MAX_INFO_BYTES))
                    if admits(peer_id):
                        stack.pop_all()
                        return peer_id, trio.SocketStream(trio.socket.from_stdlib_socket(connection))

    async def _next_connection(self) -> socket.socket:
        while True:
            with suppress(BlockingIOError, ConnectionAbortedError):
                return self._server.accept()[0]
            if not self._wake_ups.take(trio.current_time()):
                await trio.sleep(1 / _WAKE_UPS_PER_SECOND)
            await trio.lowlevel.wait_readable(self._server.fileno())


class _PlainReader(ReceiveStream):
    """Reads a plain socket, and yields to trio only when no data is ready."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            try:
                return self._connection.recv(max_bytes or _MAX_INFO_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._connection.fileno())
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def aclose(self) -> None:
        self._connection.close()


@lru_cache(maxsize=1024)
def _peer_of(info: bytes) -> str:
    return base58.b58encode(control_messages().StreamInfo.FromString(info).peer).decode()
