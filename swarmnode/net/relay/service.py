"""The relay's side: it grants members reservations, and joins two members' streams into a circuit.

The daemon has a relay of its own, but its limits cannot be set: it starts a second one with go-libp2p's
defaults (128 KiB a circuit, 8 reservations an address), and whichever starts last answers.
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
from swarmnode.net.daemon_control import TIMEOUT_SECONDS, DaemonControl
from swarmnode.net.daemon_listener import Listener
from swarmnode.net.relay.allowance import Allowance
from swarmnode.net.relay.messages import (
    STOP_PROTOCOL,
    Hop,
    HopMessage,
    Status,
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
MAX_CIRCUIT_SECONDS = 3600.0  # after that, ends that still need it dial again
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
        if not (will := bucket.take(trio.current_time()) and self._handshakes < _MAX_HANDSHAKES):
            self._warnings.warn("The relay refused %s: too many requests.", peer_id)
        return will

    async def _answer(self, peer_id: str, stream: Stream) -> None:
        async with stream:
            try:
                with trio.fail_after(2 * TIMEOUT_SECONDS):
                    target, onward = await self._handshake(peer_id, stream)
            except (Rejected, Unreachable, trio.TooSlowError) as error:
                log.debug("No relaying for %s: %.300r", peer_id, error)
                return
            finally:
                self._handshakes -= 1
            if onward:
                async with onward:
                    await self._join(peer_id, target, stream, onward)

    async def _handshake(self, peer_id: str, stream: Stream) -> tuple[str, Stream | None]:
        """Returns the other end's peer id and stream, if a circuit was asked for and granted."""
        request, reply = await receive_message(stream, HopMessage), HopMessage(type=Hop.STATUS)
        target, onward = "", None
        if self._members.is_shut_out(peer_id) or not await self._members.holds_the_invite(peer_id):
            reply.status = Status.PERMISSION_DENIED
        elif request.type == Hop.RESERVE:
            self._reserved[peer_id] = None
            reply.status, reply.reservation.expire = Status.OK, int(time.time()) + _RESERVATION_SECONDS
        elif request.type == Hop.CONNECT and 0 < len(request.peer.id) <= 64:
            target = base58.b58encode(request.peer.id).decode()
            reply.status, onward = await self._call(peer_id, target)
        else:
            reply.status = Status.MALFORMED_MESSAGE
        try:
            await send_message(stream, reply)
        except BaseException:
            if onward:
                await trio.aclose_forcefully(onward)
            raise
        return target, onward

    async def _call(self, source: str, target: str) -> tuple[Status, Stream | None]:
        if self._members.is_shut_out(target):
            return Status.PERMISSION_DENIED, None
        if not self._has_room(source):
            return Status.RESOURCE_LIMIT_EXCEEDED, None
        # Without the second check the daemon would dial the target, perhaps through another relay.
        if target not in self._reserved or not await self._control.is_connected(target, directly=True):
            return Status.NO_RESERVATION, None
        stream, is_accepted = None, False
        try:
            with suppress(Rejected, Unreachable):
                stream = await self._control.open(Contact(target), STOP_PROTOCOL)
                await send_message(
                    stream, StopMessage(type=Stop.CONNECT, peer={"id": base58.b58decode(source)})
                )
                reply = await receive_message(stream, StopMessage)
                is_accepted = (reply.type, reply.status) == (Stop.STATUS, Status.OK)
        finally:
            if stream and not is_accepted:
                await trio.aclose_forcefully(stream)
        return (Status.OK, stream) if is_accepted else (Status.CONNECTION_FAILED, None)

    async def _join(self, source: str, target: str, one: Stream, other: Stream) -> None:
        self._make_room(source)
        self._circuits.add(circuit := _Circuit(source, trio.current_time()))

        async def copy(reader: Stream, writer: Stream) -> None:
            with suppress(trio.BrokenResourceError):
                while data := await reader.receive_some(_BUFFER_BYTES):
                    if any(map(self._members.is_shut_out, (source, target))) or not self._has_room(source):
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

    def _has_room(self, source: str) -> bool:
        if not (has_room := self._allowance.has_room(source)):
            message = "The relay carries no more for %s for now: its daily share, or --max-relay, is used up."
            self._warnings.warn(message, source)
        return has_room

    def _make_room(self, source: str) -> None:
        """Closes the idlest circuit. Its ends simply dial again, whereas a refused dial causes backoff."""
        own = {one for one in self._circuits if one.source == source}
        for circuits, most in ((own, MAX_CIRCUITS_PER_PEER), (self._circuits, self._max_circuits)):
            if len(circuits) >= most:
                idlest = min(circuits, key=lambda one: one.last_used)
                idlest.scope.cancel()
                self._circuits.remove(idlest)


def _raise_descriptor_limit(wanted: int) -> int:
    """A circuit takes two descriptors, and the usual soft limit is 256 or 1,024. Returns how many to use."""
    import resource  # not at the top, since Windows lacks it

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (math.inf if one == resource.RLIM_INFINITY else one for one in limits)
    if soft < (wanted := int(min(wanted, hard))):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, limits[1]))
    return wanted
