"""A folder of content-addressed files, which travel in chunks."""

import hashlib
import secrets
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from swarmnode.protocol.manifest import CHUNK_BYTES, TaskFile
from swarmnode.storage.files import flush_to_disk


class BlobStore:
    """A file is written aside and then renamed, so one that exists is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, file: TaskFile) -> Path:
        return self.folder / file.sha256.hex()

    def put(self, parts: Iterable[bytes]) -> TaskFile:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{secrets.token_hex(8)}.tmp"
        try:
            with draft.open("wb") as output:
                output.writelines(parts)
            flush_to_disk(draft)
            file = _describe(draft)
            path = self.path(file)
            # A good copy stays: another process may have it mapped, and Windows then refuses the rename.
            if not (path.exists() and path.stat().st_size == file.size and _describe(path) == file):
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return file


def _describe(path: Path) -> TaskFile:
    whole, chunks = hashlib.sha256(), []
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
            whole.update(chunk)
            chunks.append(hashlib.sha256(chunk).digest())
        return TaskFile(size=file.tell(), sha256=whole.digest(), chunks=tuple(chunks))
