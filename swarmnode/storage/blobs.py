"""A folder of files named by their hash. Peers send these files in chunks."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from swarmnode.protocol.manifest import CHUNK_BYTES, TaskFile
from swarmnode.storage.files import draft_in, flush_to_disk, open_private, write_atomically


class BlobStore:
    """Each file is written under a temporary name and then renamed, so no file is ever half written."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.partial = folder, folder / "partial"

    def path(self, file: TaskFile) -> Path:
        return self.folder / file.sha256.hex()

    def has(self, file: TaskFile) -> bool:
        """Whether the file is stored undamaged. This reads and hashes the whole file."""
        path = self.path(file)
        return path.exists() and path.stat().st_size == file.size and _describe(path) == file

    def put(self, parts: Iterable[bytes], expected: TaskFile | None = None) -> TaskFile:
        """Stores `parts` as one file, unless they differ from `expected`. Returns their hashes."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = draft_in(self.folder)
        try:
            with open(draft, "xb", opener=open_private) as output:
                output.writelines(parts)
            flush_to_disk(draft)
            file = _describe(draft)
            # Keep an undamaged copy: if another process has it mapped, Windows refuses the rename.
            if expected in (None, file) and not self.has(file):
                draft.replace(self.path(file))
        finally:
            draft.unlink(missing_ok=True)
        return file

    def chunk(self, files: Iterable[TaskFile], digest: bytes) -> bytes:
        """The chunk with this hash, or b"" if none of `files` holds it undamaged."""
        for file in files:
            if digest in file.chunks:
                with suppress(OSError), self.path(file).open("rb") as source:
                    source.seek(file.chunks.index(digest) * CHUNK_BYTES)
                    if hashlib.sha256(data := source.read(CHUNK_BYTES)).digest() == digest:
                        return data
        return b""

    def piece(self, digest: bytes) -> Path:
        """The path of a piece: a downloaded chunk, kept across restarts until its file is whole."""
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
        """Joins the file's pieces and removes them. Returns False if the result does not match `file`."""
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
