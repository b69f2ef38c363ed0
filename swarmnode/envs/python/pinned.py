"""Users' files of reward functions or tools. A manifest pins a file's hash, and each member supplies it."""

import hashlib
import re
from pathlib import Path
from typing import Any

from swarmnode.config.user_input import existing_file
from swarmnode.data.rows import Unusable
from swarmnode.envs.python.worker import CallFailed, Worker, shared_worker
from swarmnode.envs.python.worker_main import load_module
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import write_atomically

FILE_NAME = re.compile(r"\w[\w.-]*\.py", re.IGNORECASE)
_MEMORY_BYTES = 4 * 2**30  # such files often import torch


def supply(name: str, store: BlobStore) -> tuple[Path, bytes]:
    """Lets this home run a file that the user named. Returns it, and its hash."""
    path = existing_file(name).resolve()
    store.folder.mkdir(parents=True, exist_ok=True)
    write_atomically(_note_file(store, sha256 := _source_hash(path)), bytes(path))
    return path, sha256


def worker(runner: str, path: Path, sha256: bytes) -> Worker:
    return shared_worker(_MEMORY_BYTES, runner=runner, path=str(path), sha256=sha256.hex())


def open_worker(runner: str, name: str, sha256: bytes, flag: str, store: BlobStore | None) -> Worker:
    """Raises Unusable. Only a file that was supplied in this home is ever loaded."""
    # The name is a stranger's, and goes into a command that the user may paste.
    name = name if FILE_NAME.fullmatch(name) else "FILE.py"
    advice = f"get the swarm's version of {name} from the organiser, read it, and add `{flag} {name}`"
    if not (store and (note := _note_file(store, sha256)).exists()):
        raise Unusable(advice)
    try:
        (found := worker(runner, Path(note.read_text()), sha256)).describe()
    except CallFailed as failure:
        raise Unusable(f"its code does not load ({failure}), so {advice}") from None
    return found


def load_pinned(target: dict[str, str]) -> dict[str, Any]:
    """In the worker: the file's names."""
    if _source_hash(path := Path(target["path"])).hex() != target["sha256"]:
        raise SwarmnodeError("the file has been edited")
    return vars(load_module(path))


def _source_hash(path: Path) -> bytes:
    """Line ends do not count, since git changes them on Windows."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest()


def _note_file(store: BlobStore, sha256: bytes) -> Path:
    return store.folder / f"pinned-{sha256.hex()}.path"
