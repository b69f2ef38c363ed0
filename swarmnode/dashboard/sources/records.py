"""Caches a stored JSON record until its file changes."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from swarmnode.storage.files import read_record

T = TypeVar("T")


class CachedRecord(Generic[T]):
    """`get` returns the parsed file. A missing file is parsed as an empty record."""

    def __init__(self, path: Path, parse: Callable[[dict[str, Any]], T]) -> None:
        self._path, self._parse = path, parse
        self._stamp: tuple[int, ...] | None = None

    def get(self) -> T:
        stamp: tuple[int, ...] = ()
        with suppress(FileNotFoundError, NotADirectoryError):
            found = self._path.stat()
            stamp = found.st_ino, found.st_mtime_ns, found.st_size
        if stamp != self._stamp:
            self._value, self._stamp = self._parse(read_record(self._path) or {}), stamp
        return self._value
