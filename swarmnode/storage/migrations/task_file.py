"""Opens and recognises task files as earlier releases stored them.

Format 1 had no token budget in its header and no extras in its rows. Early files of format 2 have no worked
solutions.

A swarm identifies a task file by its hash, so the stored bytes never change. They are converted in memory.
"""

import hashlib
import mmap
import re
from collections.abc import Collection
from pathlib import Path

from swarmnode.protocol.manifest import TaskFile
from swarmnode.storage.blobs import BlobStore

_START_1, _START_2 = b"swarmnode-tasks 1 ", b"swarmnode-tasks 2 "
_HEADER_1 = re.compile(_START_1 + rb"(exact|text|number|fraction|choice|any|json) ")
_ANSWERS_OF_A_ROW = re.compile(rb"\x1f[^\x1e]*")
# The last key of a row's extras. The group matches if it is the only key.
_WORKING = re.compile(rb'(?:(\x1f\{)|, ?)"working": ?"(?:[^"\\]++|\\.)*+"\}(?=\x1f)')
_BUDGETS = (0, 512, 1024, 2048)


def converted_task_file(path: Path, max_rows: int) -> bytes | None:
    """The file's contents in format 2, or None if it is not in format 1."""
    if not _has_format_1(path):
        return None
    header, _, rows = path.read_bytes().removeprefix(_START_1).partition(b"\n")
    # `count` bounds the memory that a stranger's file can take. A file with more rows is refused anyway.
    with_empty_extras = _ANSWERS_OF_A_ROW.sub(b"\x1f\\g<0>", rows, count=max_rows)
    return b"%s%s 0\n%s" % (_START_2, header, with_empty_extras)


def earlier_copy(
    file: TaskFile, store: BlobStore, listed: Collection[TaskFile] = (), allow_format_1: bool = True
) -> TaskFile | None:
    """The rows of `file` as an earlier release stored them, if `store` has that copy or it is `listed`.

    Using that copy keeps a node in its swarm when the user names the same file again.
    """
    stored = {bytes.fromhex(path.name) for path in store.folder.glob("[0-9a-f]" * 64)}
    if not (known := (stored | {one.sha256 for one in listed}) - {file.sha256}):
        return None
    # Most files have no earlier form, and a large one is not worth copying into memory to find that out.
    allow_format_1 = allow_format_1 and bool(
        listed or any(_has_format_1(store.folder / one.hex()) for one in stored)
    )
    if not (allow_format_1 or _has_solutions(store.path(file))):
        return None
    header, _, rows = store.path(file).read_bytes().removeprefix(_START_2).partition(b"\n")
    check = header.rpartition(b" ")[0]
    rows, solutions = _WORKING.subn(lambda found: b"\x1f" if found[1] else b"}", rows)
    copies = [(b"%s%s %d\n" % (_START_2, check, tokens), rows) for tokens in _BUDGETS if solutions]
    if allow_format_1:
        copies.append((b"%s%s\n" % (_START_1, check), rows.replace(b"\x1f\x1f", b"\x1f")))
    for first_line, body in copies:
        (digest := hashlib.sha256(first_line)).update(body)
        if digest.digest() in known:
            return store.put([first_line, body])
    return None


def _has_solutions(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b'"working":') >= 0


def _has_format_1(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_HEADER_1.match(file.read(64)))
