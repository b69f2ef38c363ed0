"""Lets a command download chunks through the home's network process.

That process may belong to a running node, so requests and chunks pass through files.
"""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import trio

from swarmnode.errors import SwarmnodeError
from swarmnode.net.mesh import REQUEST_SECONDS
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import read_as, write_record

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0  # for one chunk
_ABANDONED_SECONDS, _KEPT_SECONDS = 10.0, 24 * 3600


@dataclass(frozen=True)
class _Request:
    peer: str
    chunks: list[str]


class Downloads:
    def __init__(self, store: BlobStore) -> None:
        self._store, self._requests = store, store.folder / "requests"

    def wait_for(
        self, peer_id: str, chunks: Sequence[bytes], patience: float, on_wait: Callable[[int], None]
    ) -> int:
        """Requests `chunks`, and waits until all arrive or none has for `patience` seconds.

        Returns how many are still missing. `on_wait` is called with how many have arrived.
        """
        self._store.drop_damaged_pieces(chunks)
        for piece in set(self._store.partial.glob("*")) - set(map(self._store.piece, chunks)):
            with suppress(FileNotFoundError):  # another command has just used and removed the piece
                if time.time() - piece.stat().st_mtime > _KEPT_SECONDS:  # left by an abandoned download
                    piece.unlink()
        self._requests.mkdir(parents=True, exist_ok=True)
        path = self._requests / f"{secrets.token_hex(8)}.json"
        write_record(path, asdict(_Request(peer_id, [one.hex() for one in chunks])), durable=False)
        last_missing, deadline = None, 0.0
        try:
            while missing := sum(not self._store.piece(one).exists() for one in chunks):
                if missing != last_missing:
                    last_missing, deadline = missing, time.monotonic() + patience
                elif time.monotonic() > deadline:
                    break
                on_wait(len(chunks) - missing)
                path.touch()  # tells the network process that this command is still waiting
                time.sleep(0.1)
        finally:
            path.unlink(missing_ok=True)
        return missing

    async def keep_fetching(self, fetch: Callable[[bytes, str], Awaitable[bytes | None]]) -> None:
        while True:
            await trio.sleep(REQUEST_SECONDS)
            for path in list(self._requests.glob("*.json")):
                try:
                    if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                        continue  # the requesting command was killed or suspended
                    request = read_as(_Request, path) or _Request("", [])
                    wanted = map(bytes.fromhex, request.chunks)
                    digest = next((one for one in wanted if not self._store.piece(one).exists()), None)
                    if digest and (data := await fetch(digest, request.peer)):
                        self._store.put_piece(digest, data)
                except FileNotFoundError:
                    continue  # the requesting command has just ended
                except (OSError, SwarmnodeError) as error:
                    log.warning("Cannot store an adapter in %s: %s.", self._store.folder, error)
                    await trio.sleep(PATIENCE_SECONDS)
