"""Users' files of reward functions or tools. The manifest pins a file's hash; members supply the file."""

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
    """Records that this home may run a file that the user named. Returns the file's path and hash."""
    path = existing_file(name).resolve()
    store.folder.mkdir(parents=True, exist_ok=True)
    write_atomically(_note_file(store, sha256 := _source_hash(path)), bytes(path))
    return path, sha256


def worker(runner: str, path: Path, sha256: bytes) -> Worker:
    return shared_worker(_MEMORY_BYTES, runner=runner, path=str(path), sha256=sha256.hex())


def open_worker(runner: str, name: str, sha256: bytes, flag: str, store: BlobStore | None) -> Worker:
    """The worker for a pinned file. Only a file supplied in this home is ever loaded. Raises Unusable."""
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
    """Runs in the worker: checks the file's hash, runs the file, and returns its global names."""
    if _source_hash(path := Path(target["path"])).hex() != target["sha256"]:
        raise SwarmnodeError("the file has been edited")
    return vars(load_module(path))


def _source_hash(path: Path) -> bytes:
    """The file's SHA-256, with CRLF read as LF, since git changes line ends on Windows."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest()


def _note_file(store: BlobStore, sha256: bytes) -> Path:
    return store.folder / f"pinned-{sha256.hex()}.path"
