"""One user's nodes on one machine find each other through address files in a shared folder."""

import logging
import time
from contextlib import suppress

from swarmnode.machine import cache_folder
from swarmnode.protocol.address import Contact, is_loopback, parse_peer

log = logging.getLogger(__name__)

# Older address files are deleted: a killed node leaves its file behind, and its port may be reused.
STALE_SECONDS = 20


class LocalDiscovery:
    def __init__(self, rendezvous: bytes, peer_id: str) -> None:
        self._own_file = cache_folder() / "nearby-1" / rendezvous.hex()[:32] / peer_id

    def meet(self, own: Contact) -> list[Contact]:
        """Rewrite our address file and read the others. Call it at least once every STALE_SECONDS."""
        addresses = own.full_addresses()
        try:
            self._own_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._own_file.write_text("\n".join([one for one in addresses if is_loopback(one)] or addresses))
            files = [file for file in self._own_file.parent.iterdir() if file != self._own_file]
        except OSError as error:
            log.debug("Cannot look for this machine's other nodes: %s", error)
            return []
        found: list[Contact] = []
        for file in files:
            with suppress(OSError, ValueError):  # its node may be writing or removing the file
                if time.time() - file.stat().st_mtime > STALE_SECONDS:
                    file.unlink()
                else:
                    found += map(parse_peer, file.read_text().split())
        return found

    def leave(self) -> None:
        with suppress(OSError):
            self._own_file.unlink()
