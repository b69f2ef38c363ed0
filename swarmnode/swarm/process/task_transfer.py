"""Task files between members: any of them serves chunks, and each chunk is checked before it is kept."""

import hashlib
import logging
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio

from swarmnode.protocol.frames import MAX_CALLS_PER_SECOND
from swarmnode.protocol.manifest import CHUNK_BYTES, Manifest, TaskFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import write_atomically

log = logging.getLogger(__name__)

MAX_SWARM_BYTES = 1024 * CHUNK_BYTES  # an organiser cannot fill a member's disk
_PAUSE_SECONDS = 1.5 / MAX_CALLS_PER_SECOND


class TaskTransfer:
    def __init__(self, store: BlobStore) -> None:
        self._store, self._partial = store, store.folder / "partial"
        self._files: list[TaskFile] = []
        self._useless: set[bytes] = set()

    def follow(self, manifest: Manifest) -> None:
        files = [file for entry in manifest.tasks for file in entry.files]
        while sum(len(file.chunks) for file in files) * CHUNK_BYTES > MAX_SWARM_BYTES:
            log.warning(
                "The swarm's task files pass the limit of %d MiB, so one is left out.", MAX_SWARM_BYTES >> 20
            )
            files.pop()
        self._files = files

    def chunk(self, digest: bytes) -> bytes:
        """Only of the swarm's own files: the store may hold others."""
        for file in self._files:
            if digest in file.chunks:
                with suppress(OSError), self._store.path(file).open("rb") as source:
                    source.seek(file.chunks.index(digest) * CHUNK_BYTES)
                    if hashlib.sha256(data := source.read(CHUNK_BYTES)).digest() == digest:
                        return data
        return b""

    async def keep_fetching(
        self, fetch: Callable[[bytes], Awaitable[bytes | None]], on_whole: Callable[[], None]
    ) -> None:
        """Chunks stay on disk until their file is whole, so a restart loses none."""
        while True:
            await trio.sleep(_PAUSE_SECONDS)
            wanted = [
                one
                for one in self._files
                if one.sha256 not in self._useless and not self._store.path(one).exists()
            ]
            if not wanted:
                await trio.sleep(1)
                continue
            try:
                digest = next(
                    (digest for digest in wanted[0].chunks if not self._piece(digest).exists()), None
                )
                if digest is None:
                    self._assemble(wanted[0])
                    on_whole()
                elif data := await fetch(digest):
                    self._partial.mkdir(parents=True, exist_ok=True)
                    write_atomically(self._piece(digest), data, durable=False)
            except OSError as error:
                log.warning("Cannot store a task file in %s: %s.", self._store.folder, error.strerror)
                await trio.sleep(60)

    def _assemble(self, file: TaskFile) -> None:
        pieces = [self._piece(digest) for digest in file.chunks]
        damaged = {piece for piece in pieces if hashlib.sha256(piece.read_bytes()).hexdigest() != piece.name}
        for piece in damaged:
            piece.unlink()
        if not damaged:
            if self._store.put(piece.read_bytes() for piece in pieces) != file:
                self._useless.add(file.sha256)
                log.warning(
                    "A task file's chunks do not add up to its hash. Ask the organiser to add it again."
                )
            shutil.rmtree(self._partial)

    def _piece(self, digest: bytes) -> Path:
        return self._partial / digest.hex()
