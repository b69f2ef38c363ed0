"""Files that are either whole or absent, whenever the process is killed or the power fails."""

import json
import operator
import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from swarmnode.errors import SwarmnodeError

FORMAT = 1
T = TypeVar("T")
R = TypeVar("R", bound=BaseModel)


class Damaged(SwarmnodeError):
    """A stored file is not what was written."""

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(f"{path} is damaged.", "Restore it from a backup, or use another --home.")


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` for `open`: a file that it creates is readable only by its owner."""
    return os.open(path, flags, 0o600)


def draft_in(folder: Path) -> Path:
    """A temporary path that clashes with no file of the user's or of another process."""
    return folder / f".swarmnode-{secrets.token_hex(8)}.tmp"


def write_atomically(path: Path, data: bytes, durable: bool = True, private: bool = True) -> None:
    """Replaces a file in one step. `durable` flushes to disk; `private` lets only the owner read the file."""
    draft = draft_in(path.parent)
    try:
        with open(draft, "xb", opener=open_private if private else None) as file:
            file.write(data)
        if durable:
            flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_record(
    path: Path,
    fields: Mapping[str, object],
    durable: bool = True,
    private: bool = True,
    version: int = FORMAT,
) -> None:
    data = json.dumps({"format": version, **fields}, indent=1).encode() + b"\n"
    write_atomically(path, data, durable, private)


def read_record(path: Path, version: int = FORMAT) -> dict[str, Any] | None:
    """The fields that `write_record` wrote, or None if there is no such file. Refuses a later `version`."""
    stored, fields = read_versioned(path)
    if stored > version:
        raise SwarmnodeError(f"{path} was written by a newer release.", "Upgrade swarmnode.")
    return fields


def read_versioned(path: Path) -> tuple[int, dict[str, Any] | None]:
    """A record's format version and its fields, or (0, None) if there is no such file."""
    try:
        fields = dict(json.loads(path.read_bytes()))
        return operator.index(fields.pop("format")), fields
    except (FileNotFoundError, NotADirectoryError):
        return 0, None
    except (ValueError, TypeError, KeyError) as error:
        raise Damaged.of(path) from error


def read_as(kind: type[T], path: Path) -> T | None:
    """A record validated as `kind`, or None if there is no such file."""
    try:
        return None if (fields := read_record(path)) is None else TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        raise Damaged.of(path) from error


def parse_line(kind: type[R], line: bytes) -> R | None:
    try:
        return kind.model_validate_json(line)
    except ValidationError:
        return None


def parse_entries(kind: type[R], entries: Iterable[dict[str, Any]]) -> list[R]:
    """Validates each entry as `kind`, and skips the damaged entries."""
    found = []
    for entry in entries:
        with suppress(ValidationError, AttributeError):
            found.append(kind.model_validate({key: one for key, one in entry.items() if one is not None}))
    return found


def json_line(fields: Mapping[str, object]) -> bytes:
    return json.dumps({"format": FORMAT, **fields}).encode() + b"\n"
