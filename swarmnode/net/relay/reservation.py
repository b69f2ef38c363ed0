"""Keeps a reservation at a relay, so that peers can call a node behind NAT through that relay.

The daemon accepts circuits by itself. It can also reserve, but after losing a reservation it waits up to
an hour, so that feature is not used.
"""

import logging
import math

import trio

from swarmnode.errors import first_line
from swarmnode.net.libp2p_hosts.daemon_control import TIMEOUT_SECONDS, DaemonControl
from swarmnode.net.libp2p_hosts.dialer import Dialer
from swarmnode.net.relay.messages import (
    HOP_PROTOCOL,
    Hop,
    HopMessage,
    RelayStatus,
    receive_message,
    send_message,
)
from swarmnode.net.transport import Unreachable
from swarmnode.protocol.address import Contact
from swarmnode.protocol.codec import Rejected

log = logging.getLogger(__name__)

_CHECK_SECONDS = 2.0
# Frequent renewal detects a dead connection, or a relay that restarted between two checks.
_RENEW_SECONDS = 10.0


class Reservation:
    def __init__(self, relay: Contact, control: DaemonControl, dialer: Dialer) -> None:
        self._relay, self._control, self._dialer = relay, control, dialer
        self._is_held, self._last_logged = False, ""

    @property
    def addresses(self) -> list[str]:
        return [f"{address}/p2p-circuit" for address in self._relay.full_addresses() if self._is_held]

    async def keep(self) -> None:
        due = -math.inf
        while True:
            try:
                if trio.current_time() >= due or not await self._control.is_connected(self._relay.peer_id):
                    with trio.fail_after(2 * TIMEOUT_SECONDS):
                        due = trio.current_time() + await self._reserve()
            except (Rejected, Unreachable, trio.TooSlowError) as error:
                log.debug("No reservation at %s: %.300r", self._relay.peer_id, error)
                if isinstance(error, trio.TooSlowError):
                    await self._control.disconnect(self._relay.peer_id)
                if self._is_held:
                    self._log_if_changed(f"is out of reach ({first_line(error)}). Trying again.")
                self._is_held, due = False, -math.inf
            await trio.sleep(_CHECK_SECONDS)

    async def _reserve(self) -> float:
        """Asks the relay for a reservation. Returns the seconds until the next request is due."""
        try:
            stream = await self._dialer.open(self._relay, HOP_PROTOCOL)
        except Unreachable as error:
            if "protocols not supported" not in str(error):
                raise
            return self._refused("does not relay; it would with --relay-service")
        async with stream:
            await send_message(stream, HopMessage(type=Hop.RESERVE))
            reply = await receive_message(stream, HopMessage)
        if reply.status == RelayStatus.PERMISSION_DENIED:
            self._refused("relays only for its swarm's members, and has not admitted this node")
            return _CHECK_SECONDS  # the relay may not have the manifest yet
        if reply.status != RelayStatus.OK:
            return self._refused(f"refused a reservation, with status {reply.status}")
        await self._control.protect(self._relay.peer_id)
        self._is_held = True
        self._log_if_changed("relays calls to this node.")
        return _RENEW_SECONDS

    def _refused(self, reason: str) -> float:
        self._is_held = False
        self._log_if_changed(f"{reason}. This node can still call out.")
        return _RENEW_SECONDS

    def _log_if_changed(self, state: str) -> None:
        if state != self._last_logged:
            log.info("The peer at %s %s", self._relay.addresses[0], state)
        self._last_logged = state
