"""The stored form of a task file. It may come from a stranger, so all of it is checked before use."""

import codecs
import hashlib
import mmap
import re
from array import array
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from swarmnode.data.comparisons import READERS
from swarmnode.protocol.manifest import CHUNK_BYTES, MAX_TASK_FILE_BYTES, TaskFile
from swarmnode.storage.blobs import BlobStore

FORMAT = 1
MAX_ROWS = 5_000_000
MAX_QUESTION_BYTES = 32 * 1024
MAX_ANSWER_BYTES = 4 * 1024
MAX_ANSWERS = 64
# ASCII's own separators. No text may hold them, so nothing needs escaping.
BEFORE_ANSWER, END_OF_ROW = b"\x1f", b"\x1e"

_HEADER = re.compile(rb"swarmnode-tasks (\d{1,9})(?: ([a-z]{1,32}) (\d\.\d{6}e[+-]\d{2,3})\n)?")
_ROW = re.compile(
    rb"[^\0\x1e\x1f]{1,%d}+(?:\x1f[^\0\x1e\x1f]{1,%d}+){1,%d}\x1e"
    % (MAX_QUESTION_BYTES, MAX_ANSWER_BYTES, MAX_ANSWERS)
)
_TELL = "tell the organiser"


class Unusable(Exception):
    """This node cannot use a task. The message is one clause on why, or on how to get it."""


class BeingFetched(Unusable):
    def __str__(self) -> str:
        return "its file is still being fetched"


def header(check: str, tolerance: float) -> bytes:
    return f"swarmnode-tasks {FORMAT} {check} {abs(tolerance) if check == 'number' else 0:.6e}\n".encode()


class Rows:
    """The file is mapped, not read: memory holds four bytes a row, and processes share the rest."""

    def __init__(self, path: Path, sha256: bytes) -> None:
        with path.open("rb") as file:
            whole = hashlib.file_digest(file, "sha256").digest() == sha256
            if not whole or not 0 < file.tell() <= MAX_TASK_FILE_BYTES:
                raise Unusable(f"its stored file is damaged, so delete {path} to fetch it again")
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        found = _HEADER.match(self._data)
        if found and (int(found[1]) > FORMAT or (found[2] and found[2].decode() not in READERS)):
            raise Unusable("its file is in a newer format, so upgrade swarmnode")
        if not found or int(found[1]) != FORMAT or not found[2]:
            raise Unusable(f"its file is not a task file, so {_TELL}")
        self.check, self.tolerance = found[2].decode(), Fraction(found[3].decode())
        self._require_utf8()
        self._starts = self._index(found.end())

    def __len__(self) -> int:
        return len(self._starts) - 1

    def read(self, row: int) -> tuple[str, list[str]]:
        """The question, and the answers that count as right."""
        question, *answers = self._data[self._starts[row] : self._starts[row + 1] - 1].decode().split("\x1f")
        return question, answers

    def _require_utf8(self) -> None:
        decoder, size = codecs.getincrementaldecoder("utf-8")(), len(self._data)
        try:
            for start in range(0, size, CHUNK_BYTES):
                decoder.decode(self._data[start : start + CHUNK_BYTES], final=start + CHUNK_BYTES >= size)
        except UnicodeDecodeError:
            raise Unusable(f"its file is not UTF-8 text, so {_TELL}") from None

    def _index(self, start: int) -> "array[int]":
        starts, data, match = array("I", [start]), self._data, _ROW.match
        for _ in range(MAX_ROWS):
            if not (row := match(data, start)):
                break
            starts.append(start := row.end())
        if start < len(data) or len(starts) == 1:
            raise Unusable(f"row {len(starts)} of its file is broken or over a limit, so {_TELL}")
        return starts


def open_rows(store: BlobStore, file: TaskFile) -> Rows:
    """Checked once in each process. Raises Unusable."""
    path = store.path(file)
    try:
        state = path.stat()
        loaded = _load(path, file.sha256, state.st_size, state.st_mtime_ns)
    except FileNotFoundError:
        raise BeingFetched from None
    except OSError as error:
        raise Unusable(f"{path} cannot be read ({error.strerror})") from None
    if isinstance(loaded, str):
        raise Unusable(loaded)
    return loaded


@lru_cache(maxsize=128)
def _load(path: Path, sha256: bytes, *_state: int) -> Rows | str:
    """A refusal is cached too, so that a bad file costs its check only once."""
    try:
        return Rows(path, sha256)
    except Unusable as reason:
        return str(reason)
