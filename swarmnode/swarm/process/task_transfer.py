"""Transfers task files between members. Any member serves chunks, and each chunk is checked on arrival."""

import hashlib
import logging
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio

from swarmnode.net.mesh import REQUEST_SECONDS
from swarmnode.protocol.manifest import CHUNK_BYTES, Manifest, TaskFile
from swarmnode.storage.blobs import BlobStore

log = logging.getLogger(__name__)

MAX_SWARM_BYTES = 1024 * CHUNK_BYTES  # an organiser cannot fill a member's disk


class TaskTransfer:
    def __init__(self, store: BlobStore, is_needed: Callable[[TaskFile], bool]) -> None:
        """`is_needed` asks the disk, where a command may have replaced the manifest that this follows."""
        self._store, self._is_needed = store, is_needed
        self._files: list[TaskFile] = []
        self._useless: set[bytes] = set()
        self._checked: set[bytes] = set()

    def follow(self, manifest: Manifest) -> None:
        files = [file for entry in manifest.tasks for file in entry.files]
        while sum(len(file.chunks) for file in files) * CHUNK_BYTES > MAX_SWARM_BYTES:
            log.warning(
                "The swarm's task files pass the limit of %d MiB, so one is left out.", MAX_SWARM_BYTES >> 20
            )
            files.pop()
        for file in files:
            if file.sha256 not in self._checked and (path := self._store.path(file)).exists():
                self._checked.add(file.sha256)
                self._set_aside_if_damaged(file, path)
        self._files = files

    def _set_aside_if_damaged(self, file: TaskFile, path: Path) -> None:
        with suppress(OSError), path.open("rb") as stored:
            if hashlib.file_digest(stored, "sha256").digest() != file.sha256:
                log.warning(
                    "The task file %s is damaged, and will be fetched again from a member. "
                    "If none has it, the organiser must add it anew, with `update --tasks`.",
                    path,
                )
                stored.close()
                path.replace(path.with_suffix(".damaged"))

    def chunk(self, digest: bytes) -> bytes:
        """A chunk of one of this swarm's task files. Other files in the store are never served."""
        return self._store.chunk(self._files, digest)

    async def keep_fetching(
        self, fetch: Callable[[bytes], Awaitable[bytes | None]], on_whole: Callable[[], None]
    ) -> None:
        store = self._store
        while True:
            await trio.sleep(REQUEST_SECONDS)
            missing = (one for one in self._files if not store.path(one).exists())
            wanted = [one for one in missing if one.sha256 not in self._useless and self._is_needed(one)]
            if not wanted:
                await trio.sleep(1)
                continue
            try:
                digest = next((one for one in wanted[0].chunks if not store.piece(one).exists()), None)
                if digest is None:
                    self._assemble(wanted[0])
                    on_whole()
                elif data := await fetch(digest):
                    store.put_piece(digest, data)
            except OSError as error:
                log.warning("Cannot store a task file in %s: %s.", store.folder, error.strerror)
                await trio.sleep(60)

    def _assemble(self, file: TaskFile) -> None:
        if self._store.drop_damaged_pieces(file.chunks):
            return
        if not self._store.assemble(file):
            self._useless.add(file.sha256)
            log.warning("A task file's chunks do not add up to its hash. Ask the organiser to add it again.")
        shutil.rmtree(self._store.partial)
