"""The stored form of a task file. It may come from a stranger, so all of it is checked before use."""

import codecs
import hashlib
import mmap
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from pydantic import BaseModel, JsonValue, ValidationError, field_validator

from swarmnode.data.code.rows import CodeTests
from swarmnode.protocol.manifest import CHUNK_BYTES, MAX_TASK_FILE_BYTES, TaskFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.migrations.task_file import converted_task_file
from swarmnode.types import Message

FORMAT = 3  # a file that needs nothing newer is written as format 2, so that it keeps its hash
MAX_ROWS = 5_000_000
MAX_QUESTION_BYTES = 32 * 1024
MAX_ANSWER_BYTES = 4 * 1024
MAX_ANSWERS = 64
MAX_EXTRAS_BYTES = 256 * 1024
# ASCII's own separators. No text may hold them, so nothing needs escaping.
BEFORE_ANSWER, END_OF_ROW = b"\x1f", b"\x1e"

_HEADER = re.compile(
    rb"swarmnode-tasks (\d{1,9})(?: ([a-z]{1,32}) (\d\.\d{6}e[+-]\d{2,3})(?: (\d{1,4}))?((?: \d{1,7})*+)\n)?"
)
_TEXT = rb"[^\0\x1e\x1f]"
_QUESTION = _TEXT + b"{1,%d}+" % MAX_QUESTION_BYTES
_ANSWER = rb"(?:\x1f%s{1,%d}+)" % (_TEXT, MAX_ANSWER_BYTES)
_ROW = re.compile(
    rb"%s\x1f(%s{0,%d}+)%s{0,%d}\x1e" % (_QUESTION, _TEXT, MAX_EXTRAS_BYTES, _ANSWER, MAX_ANSWERS)
)
_CHECKS = ("exact", "text", "number", "fraction", "choice", "any", "json", "cased", "math", "reward", "code")
_TELL = "tell the organiser"


class Unusable(Exception):
    """This node cannot use a task. The message is a clause that says why, or how to get the task."""


class BeingFetched(Unusable):
    def __str__(self) -> str:
        return "its file is still being fetched"


class Extras(BaseModel, frozen=True):
    """What a row holds beside its question and answers."""

    context: tuple[Message, ...] = ()
    columns: dict[str, JsonValue] = {}  # only for reward functions and judges
    tests: CodeTests | None = None
    documents: tuple[str, ...] = ()  # only for the search tool
    working: str = ""  # the worked solution

    @field_validator("context")
    @classmethod
    def _is_a_chat(cls, context: tuple[Message, ...]) -> tuple[Message, ...]:
        roles = [message.role for message in context]
        examples = roles[1:] if roles[:1] == ["system"] else roles
        if examples != ["user", "assistant"] * (len(examples) // 2):
            raise ValueError("not a system message and whole exchanges")
        return context


_NO_EXTRAS = Extras()


def header(
    check: str, tolerance: float, tokens: int = 0, skipped: Sequence[int] = (), has_calls: bool = False
) -> bytes:
    """A stored file's first line. `tokens` is what a worked solution needs, or 0 for short answers.

    `skipped` are the rows of the user's file that were left out. `has_calls` says that cases call a function.
    """
    tolerance = abs(tolerance) if check == "number" else 0
    version, rows = FORMAT if skipped or has_calls else 2, "".join(f" {row}" for row in skipped)
    return f"swarmnode-tasks {version} {check} {tolerance:.6e} {tokens}{rows}\n".encode()


def row_in_source(row: int, skipped: Sequence[int]) -> int:
    return row + bisect_right(range(len(skipped)), row, key=lambda place: skipped[place] - place)


class Rows:
    """A stored task file's rows. The file is memory-mapped, so a process holds only four bytes a row."""

    def __init__(self, path: Path, sha256: bytes) -> None:
        with path.open("rb") as file:
            whole = hashlib.file_digest(file, "sha256").digest() == sha256
            if not whole or not 0 < file.tell() <= MAX_TASK_FILE_BYTES:
                raise Unusable(f"its stored file is damaged, so delete {path} to fetch it again")
            converted = converted_task_file(path, MAX_ROWS)
            self._data: bytes | mmap.mmap = converted or mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        found = _HEADER.match(self._data)
        version, check = (int(found[1]), (found[2] or b"").decode()) if found else (0, "")
        if not (found and version in (2, FORMAT) and check in _CHECKS):
            if version > FORMAT or (version and check):
                raise Unusable("its file is in a newer format, so upgrade swarmnode")
            raise Unusable(f"its file is not a task file, so {_TELL}")
        self.check, self.tolerance, self.tokens = check, Fraction(found[3].decode()), int(found[4] or 0)
        self._skipped = sorted({int(row[0]) for row in islice(re.finditer(rb"\d+", found[5]), MAX_ROWS)})
        self._require_utf8()
        self._starts = self._index(found.end())

    def __len__(self) -> int:
        return len(self._starts) - 1

    def row_in_source(self, row: int) -> int:
        """A row's number in the user's file, where the skipped rows count too."""
        return row_in_source(row, self._skipped)

    def row_from_source(self, number: int) -> int | None:
        """The inverse of `row_in_source`. None for a row that was skipped."""
        before = bisect_left(self._skipped, number)
        return None if self._skipped[before : before + 1] == [number] else number - before

    def read(self, row: int) -> tuple[str, list[str]]:
        """The question, and the answers that count as right."""
        question, _extras, *answers = self._fields(row)
        return question, answers

    def extras(self, row: int) -> Extras:
        text = self._fields(row)[1]
        return Extras.model_validate_json(text) if text else _NO_EXTRAS

    @cached_property
    def questions(self) -> frozenset[str]:
        return frozenset(self.read(row)[0] for row in range(len(self)))

    def _fields(self, row: int) -> list[str]:
        return self._data[self._starts[row] : self._starts[row + 1] - 1].decode().split("\x1f")

    def _require_utf8(self) -> None:
        decoder, size = codecs.getincrementaldecoder("utf-8")(), len(self._data)
        try:
            for start in range(0, size, CHUNK_BYTES):
                decoder.decode(self._data[start : start + CHUNK_BYTES], final=start + CHUNK_BYTES >= size)
        except UnicodeDecodeError:
            raise Unusable(f"its file is not UTF-8 text, so {_TELL}") from None

    def _index(self, start: int) -> "array[int]":
        starts, data, match = array("I", [start]), self._data, _ROW.match
        with suppress(ValidationError):
            for _ in range(MAX_ROWS):
                if not (row := match(data, start)):
                    break
                extras = Extras.model_validate_json(row[1]) if row[1] else _NO_EXTRAS
                if (self.check == "code") != bool(extras.tests):
                    break
                start = row.end()
                starts.append(start)
        if start < len(data) or len(starts) == 1:
            raise Unusable(f"row {len(starts)} of its file is broken or over a limit, so {_TELL}")
        return starts


def open_rows(store: BlobStore, file: TaskFile) -> Rows:
    """The rows of a stored file, which is validated once in each process. Raises Unusable."""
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
    """The rows, or why they are unusable. Both are cached; `_state` makes a changed file miss the cache."""
    try:
        return Rows(path, sha256)
    except Unusable as reason:
        return str(reason)
