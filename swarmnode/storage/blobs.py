"""A folder of content-addressed files, which travel in chunks."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from swarmnode.protocol.manifest import CHUNK_BYTES, TaskFile
from swarmnode.storage.files import draft_in, flush_to_disk, open_private, write_atomically


class BlobStore:
    """A file is written aside and then renamed, so one that exists is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.partial = folder, folder / "partial"

    def path(self, file: TaskFile) -> Path:
        return self.folder / file.sha256.hex()

    def has(self, file: TaskFile) -> bool:
        """Reads all of it."""
        path = self.path(file)
        return path.exists() and path.stat().st_size == file.size and _describe(path) == file

    def put(self, parts: Iterable[bytes], expected: TaskFile | None = None) -> TaskFile:
        """Returns what the parts make. If that is not `expected`, nothing is stored."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = draft_in(self.folder)
        try:
            with open(draft, "xb", opener=open_private) as output:
                output.writelines(parts)
            flush_to_disk(draft)
            file = _describe(draft)
            # A good copy stays: another process may have it mapped, and Windows then refuses the rename.
            if expected in (None, file) and not self.has(file):
                draft.replace(self.path(file))
        finally:
            draft.unlink(missing_ok=True)
        return file

    def chunk(self, files: Iterable[TaskFile], digest: bytes) -> bytes:
        """Empty unless one of these files has it, undamaged."""
        for file in files:
            if digest in file.chunks:
                with suppress(OSError), self.path(file).open("rb") as source:
                    source.seek(file.chunks.index(digest) * CHUNK_BYTES)
                    if hashlib.sha256(data := source.read(CHUNK_BYTES)).digest() == digest:
                        return data
        return b""

    def piece(self, digest: bytes) -> Path:
        """A chunk waits here until its file is whole, so a restart loses none."""
        return self.partial / digest.hex()

    def put_piece(self, digest: bytes, data: bytes) -> None:
        self.partial.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.piece(digest), data, durable=False)

    def drop_damaged_pieces(self, digests: Iterable[bytes]) -> bool:
        pieces = set(filter(Path.exists, map(self.piece, digests)))
        damaged = [one for one in pieces if hashlib.sha256(one.read_bytes()).hexdigest() != one.name]
        for piece in damaged:
            piece.unlink()
        return bool(damaged)

    def assemble(self, file: TaskFile) -> bool:
        """False if its pieces do not make that file. Either way they are removed."""
        pieces = list(map(self.piece, file.chunks))
        found = self.put((piece.read_bytes() for piece in pieces), file)
        for piece in pieces:
            piece.unlink(missing_ok=True)
        return found == file


def _describe(path: Path) -> TaskFile:
    whole, chunks = hashlib.sha256(), []
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
            whole.update(chunk)
            chunks.append(hashlib.sha256(chunk).digest())
        return TaskFile(size=file.tell(), sha256=whole.digest(), chunks=tuple(chunks))
