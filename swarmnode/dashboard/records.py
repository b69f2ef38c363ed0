"""Reading stored records so that a damaged one hides no other."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from swarmnode.storage.files import read_record
from swarmnode.storage.records import Record, RoundMetrics

T = TypeVar("T")
R = TypeVar("R", bound=Record)


def parse_round(line: bytes) -> RoundMetrics | None:
    metrics = parse_line(RoundMetrics, line)
    return metrics if metrics and {"round", "time"} <= metrics.model_fields_set else None


def parse_line(kind: type[R], line: bytes) -> R | None:
    try:
        return kind.model_validate_json(line)
    except ValidationError:
        return None


def parse_entries(kind: type[R], entries: Iterable[dict[str, Any]]) -> list[R]:
    found = []
    for entry in entries:
        with suppress(ValidationError, AttributeError):
            found.append(kind.model_validate({key: one for key, one in entry.items() if one is not None}))
    return found


class Watched(Generic[T]):
    """A record file, parsed again only when it changes. An absent one is an empty record."""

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
