"""Converts task files from format 1, which had no token budget in its header and no extras in its rows.

A swarm identifies a task file by its hash, so the stored bytes never change. They are converted in memory.
"""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from swarmnode.protocol.manifest import TaskFile
from swarmnode.storage.blobs import BlobStore

_START_1, _START_2 = b"swarmnode-tasks 1 ", b"swarmnode-tasks 2 "
_HEADER_1 = re.compile(_START_1 + rb"(exact|text|number|fraction|choice|any|json) ")
_ANSWERS_OF_A_ROW = re.compile(rb"\x1f[^\x1e]*")


def converted_task_file(path: Path, max_rows: int) -> bytes | None:
    """The file's contents in format 2, or None if it is not in format 1."""
    if not _has_format_1(path):
        return None
    header, _, rows = path.read_bytes().removeprefix(_START_1).partition(b"\n")
    # `count` bounds the memory that a stranger's file can take. A file with more rows is refused anyway.
    with_empty_extras = _ANSWERS_OF_A_ROW.sub(b"\x1f\\g<0>", rows, count=max_rows)
    return b"%s%s 0\n%s" % (_START_2, header, with_empty_extras)


def earlier_copy(file: TaskFile, store: BlobStore, listed: Collection[TaskFile] = ()) -> TaskFile | None:
    """The rows of `file` in format 1, if `store` has that copy or a manifest has `listed` it.

    Using that copy keeps a node in its swarm when the user names the same file again.
    """
    if not (listed or any(map(_has_format_1, store.folder.glob("[0-9a-f]" * 64)))):
        return None
    header, _, rows = store.path(file).read_bytes().removeprefix(_START_2).partition(b"\n")
    without_budget, without_extras = header.rpartition(b" ")[0], rows.replace(b"\x1f\x1f", b"\x1f")
    data = b"%s%s\n%s" % (_START_1, without_budget, without_extras)
    digest = hashlib.sha256(data).digest()
    is_known = (store.folder / digest.hex()).exists() or any(one.sha256 == digest for one in listed)
    return store.put([data]) if is_known else None


def _has_format_1(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_HEADER_1.match(file.read(64)))
