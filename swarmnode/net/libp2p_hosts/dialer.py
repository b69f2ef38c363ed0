"""Dials through the daemon, without letting its backoff shut out a peer that has come back.

Each failed dial lengthens the daemon's backoff for that address, up to five minutes, and the backoff
cannot be cleared. So after one failure, a peer is dialled only once a probe finds its port open.
"""

from cachetools import FIFOCache
from trio.abc import Stream

from swarmnode.errors import SwarmnodeError
from swarmnode.net.interfaces import any_port_is_open
from swarmnode.net.libp2p_hosts.daemon_control import DaemonControl
from swarmnode.net.transport import Unreachable
from swarmnode.protocol.address import Contact, is_relayed

_MAX_FAILED_PEERS = 1024
_PROBES_BEFORE_RESTART = 5


class Dialer:
    def __init__(self, control: DaemonControl) -> None:
        self._control = control
        # For each peer whose last dial failed: how many probes since then found no open port.
        self._failed_probes = FIFOCache[str, int](_MAX_FAILED_PEERS)

    async def open(self, contact: Contact, protocol: str) -> Stream:
        peer_id = contact.peer_id
        probes = self._failed_probes.pop(peer_id, None)
        self._failed_probes[peer_id] = 0  # the dial counts as failed until it succeeds
        # Dialling a circuit dials its relay, and adds to the relay's backoff.
        relays = [address.split("/")[-2] for address in contact.addresses if is_relayed(address)]
        failed_before = probes is not None or any(relay in self._failed_probes for relay in relays)
        needs_probe = failed_before and not await self._control.is_connected(peer_id)
        if needs_probe and not await any_port_is_open(contact.addresses):
            self._failed_probes[peer_id] = (probes or 0) + 1
            raise Unreachable("no address answers")
        try:
            stream = await self._control.open(contact, protocol)
        except Unreachable as error:
            # The daemon's own DHT dials also cause backoff, which only a restart clears. A restart costs
            # nothing while there are no connections, so raise an error that ends the network process.
            was_long_absent = (probes or 0) >= _PROBES_BEFORE_RESTART
            if was_long_absent and "dial backoff" in str(error) and not await self._control.has_connections():
                raise SwarmnodeError("A peer is back, but the daemon must restart to dial it.") from None
            raise
        self._failed_probes.pop(peer_id, None)
        return stream
