"""The relay itself: grants reservations to members, and joins two members' streams into a circuit.

The daemon's built-in relay is not used, because its limits cannot be set. The daemon also starts a second
relay with go-libp2p's defaults (128 KiB a circuit, 8 reservations an address), and the later of the two wins.
"""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

import base58
import trio
from cachetools import LRUCache, TTLCache
from trio.abc import Stream

from swarmnode.errors import RepeatedWarnings
from swarmnode.net.libp2p_hosts.daemon_control import TIMEOUT_SECONDS, DaemonControl
from swarmnode.net.libp2p_hosts.daemon_listener import Listener
from swarmnode.net.relay.allowance import Allowance
from swarmnode.net.relay.messages import (
    STOP_PROTOCOL,
    Hop,
    HopMessage,
    RelayStatus,
    Stop,
    StopMessage,
    receive_message,
    send_message,
)
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import Members, Unreachable
from swarmnode.protocol.address import Contact
from swarmnode.protocol.codec import Rejected

log = logging.getLogger(__name__)

MAX_CIRCUITS, MAX_CIRCUITS_PER_PEER = 2048, 32
MAX_CIRCUIT_SECONDS = 3600.0  # then the circuit closes, and peers that still need it dial again
REQUESTS_PER_SECOND, REQUESTS_AT_ONCE = 4, 32  # from one peer
_MAX_PEERS, _MAX_HANDSHAKES = 4096, 256
_RESERVATION_SECONDS = 3600
_SPARE_DESCRIPTORS = 1024  # for handshakes and gossip
_BUFFER_BYTES = 65536


@dataclass(eq=False)
class _Circuit:
    source: str
    last_used: float
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class RelayService:
    def __init__(self, control: DaemonControl, members: Members, bytes_a_day: int) -> None:
        self._members, self._allowance = members, Allowance(bytes_a_day)
        self._control, self._warnings = control, RepeatedWarnings(log)
        self._reserved = TTLCache[str, None](_MAX_PEERS, _RESERVATION_SECONDS, trio.current_time)
        self._requests = LRUCache[str, TokenBucket](_MAX_PEERS)
        self._circuits: set[_Circuit] = set()
        self._handshakes = 0
        descriptors = _raise_descriptor_limit(2 * MAX_CIRCUITS + _SPARE_DESCRIPTORS)
        self._max_circuits = min(MAX_CIRCUITS, max(descriptors // 8, (descriptors - _SPARE_DESCRIPTORS) // 2))

    async def serve(self, listener: Listener) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                peer_id, stream = await listener.accept_from(self._will_answer)
                self._handshakes += 1
                nursery.start_soon(self._answer, peer_id, stream)

    def _will_answer(self, peer_id: str) -> bool:
        bucket = self._requests.setdefault(peer_id, TokenBucket(REQUESTS_PER_SECOND, REQUESTS_AT_ONCE))
        if bucket.take(trio.current_time()) and self._handshakes < _MAX_HANDSHAKES:
            return True
        self._warnings.warn("The relay refused %s: too many requests.", peer_id)
        return False

    async def _answer(self, peer_id: str, stream: Stream) -> None:
        async with stream:
            try:
                with trio.fail_after(2 * TIMEOUT_SECONDS):
                    target, target_stream = await self._handshake(peer_id, stream)
            except (Rejected, Unreachable, trio.TooSlowError) as error:
                log.debug("No relaying for %s: %.300r", peer_id, error)
                return
            finally:
                self._handshakes -= 1
            if target_stream:
                async with target_stream:
                    await self._join(peer_id, target, stream, target_stream)

    async def _handshake(self, peer_id: str, stream: Stream) -> tuple[str, Stream | None]:
        """Answers one request. Returns the target's peer id and stream; without a circuit, no stream."""
        request, reply = await receive_message(stream, HopMessage), HopMessage(type=Hop.STATUS)
        target, target_stream = "", None
        if self._members.is_shut_out(peer_id) or not await self._members.holds_the_invite(peer_id):
            reply.status = RelayStatus.PERMISSION_DENIED
        elif request.type == Hop.RESERVE:
            self._reserved[peer_id] = None
            reply.status, reply.reservation.expire = RelayStatus.OK, int(time.time()) + _RESERVATION_SECONDS
        elif request.type == Hop.CONNECT and 0 < len(request.peer.id) <= 64:
            target = base58.b58encode(request.peer.id).decode()
            reply.status, target_stream = await self._call(peer_id, target)
        else:
            reply.status = RelayStatus.MALFORMED_MESSAGE
        try:
            await send_message(stream, reply)
        except BaseException:
            if target_stream:
                await trio.aclose_forcefully(target_stream)
            raise
        return target, target_stream

    async def _call(self, source: str, target: str) -> tuple[RelayStatus, Stream | None]:
        if self._members.is_shut_out(target):
            return RelayStatus.PERMISSION_DENIED, None
        if not self._has_allowance(source):
            return RelayStatus.RESOURCE_LIMIT_EXCEEDED, None
        # Without the second check the daemon would dial the target, perhaps through another relay.
        if target not in self._reserved or not await self._control.is_connected(target, directly=True):
            return RelayStatus.NO_RESERVATION, None
        stream, is_accepted = None, False
        try:
            with suppress(Rejected, Unreachable):
                stream = await self._control.open(Contact(target), STOP_PROTOCOL)
                await send_message(
                    stream, StopMessage(type=Stop.CONNECT, peer={"id": base58.b58decode(source)})
                )
                reply = await receive_message(stream, StopMessage)
                is_accepted = (reply.type, reply.status) == (Stop.STATUS, RelayStatus.OK)
        finally:
            if stream and not is_accepted:
                await trio.aclose_forcefully(stream)
        return (RelayStatus.OK, stream) if is_accepted else (RelayStatus.CONNECTION_FAILED, None)

    async def _join(self, source: str, target: str, one: Stream, other: Stream) -> None:
        self._evict_if_full(source)
        circuit = _Circuit(source, trio.current_time())
        self._circuits.add(circuit)

        async def copy(reader: Stream, writer: Stream) -> None:
            with suppress(trio.BrokenResourceError):
                while data := await reader.receive_some(_BUFFER_BYTES):
                    is_shut_out = any(map(self._members.is_shut_out, (source, target)))
                    if is_shut_out or not self._has_allowance(source):
                        break
                    circuit.last_used = trio.current_time()
                    self._allowance.spend(source, len(data))
                    await writer.send_all(data)
            circuit.scope.cancel()

        with circuit.scope, trio.move_on_after(MAX_CIRCUIT_SECONDS):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(copy, one, other)
                await copy(other, one)
        self._circuits.discard(circuit)

    def _has_allowance(self, source: str) -> bool:
        has_room = self._allowance.has_room(source)
        if not has_room:
            message = "Relaying for %s is paused: its daily share, or --max-relay, is used up."
            self._warnings.warn(message, source)
        return has_room

    def _evict_if_full(self, source: str) -> None:
        """At a limit, closes the longest-idle circuit. Refusing the new one would cause dial backoff."""
        own = {one for one in self._circuits if one.source == source}
        for circuits, limit in ((own, MAX_CIRCUITS_PER_PEER), (self._circuits, self._max_circuits)):
            if len(circuits) >= limit:
                idlest = min(circuits, key=lambda one: one.last_used)
                idlest.scope.cancel()
                self._circuits.remove(idlest)


def _raise_descriptor_limit(wanted: int) -> int:
    """Raises the limit on open files towards `wanted`, and returns how many may be used.

    A circuit takes two descriptors, and the usual soft limit is only 256 or 1,024.
    """
    import resource  # not at the top, since Windows lacks it

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (math.inf if one == resource.RLIM_INFINITY else one for one in limits)
    wanted = int(min(wanted, hard))
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, limits[1]))
    return wanted
