"""How one user's nodes on one machine find each other: each leaves a note in a shared folder."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from swarmnode.protocol.address import Contact, is_loopback, parse_peer

log = logging.getLogger(__name__)

# A killed node leaves its note behind, and its port may go to another program.
STALE_SECONDS = 20


class LocalDiscovery:
    def __init__(self, rendezvous: bytes, peer_id: str) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self._note = Path(cache, "swarmnode", "nearby-1", rendezvous.hex()[:32], peer_id)

    def meet(self, own: Contact) -> list[Contact]:
        """Renew our note and read the others. Call it more often than STALE_SECONDS."""
        addresses = own.full_addresses()
        try:
            self._note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._note.write_text("\n".join([one for one in addresses if is_loopback(one)] or addresses))
            notes = [note for note in self._note.parent.iterdir() if note != self._note]
        except OSError as error:
            log.debug("Cannot look for this machine's other nodes: %s", error)
            return []
        found: list[Contact] = []
        for note in notes:
            with suppress(OSError, ValueError):  # it is being written or removed just now
                if time.time() - note.stat().st_mtime > STALE_SECONDS:
                    note.unlink()
                else:
                    found += map(parse_peer, note.read_text().split())
        return found

    def leave(self) -> None:
        with suppress(OSError):
            self._note.unlink()
