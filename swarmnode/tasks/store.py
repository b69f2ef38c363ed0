"""A folder of task files, each named by its hash, and of notes on where this user's Python tasks lie."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

from swarmnode.protocol.manifest import CHUNK_BYTES, TaskFile
from swarmnode.tasks.rows import Rows, Unusable

BEING_FETCHED = "its file is still being fetched"


class TaskStore:
    """A file is written aside and then renamed, so one that exists is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, file: TaskFile) -> Path:
        return self.folder / file.sha256.hex()

    def put(self, parts: Iterable[bytes]) -> TaskFile:
        with self._draft(parts) as draft:
            file = _describe(draft)
            path = self.path(file)
            # A good copy stays: another process may have it mapped, and Windows then refuses the rename.
            if not (path.exists() and path.stat().st_size == file.size and _describe(path) == file):
                draft.replace(path)
        return file

    def rows(self, file: TaskFile) -> Rows:
        """Checked once in each process. Raises Unusable."""
        path = self.path(file)
        try:
            state = path.stat()
            loaded = _load(path, file.sha256, state.st_size, state.st_mtime_ns)
        except FileNotFoundError:
            raise Unusable(BEING_FETCHED) from None
        except OSError as error:
            raise Unusable(f"{path} cannot be read ({error.strerror})") from None
        if isinstance(loaded, str):
            raise Unusable(loaded)
        return loaded

    def remember_python(self, task_id: str, path: Path, class_name: str) -> None:
        """Only for a file that the user named: this note is what lets a manifest's task run it."""
        with self._draft([json.dumps({"path": str(path), "class": class_name}).encode()]) as draft:
            draft.replace(self._note(task_id))

    def recall_python(self, task_id: str) -> tuple[Path, str] | None:
        try:
            note = json.loads(self._note(task_id).read_bytes())
            return Path(note["path"]), str(note["class"])
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def _note(self, task_id: str) -> Path:
        return self.folder / f"python-{task_id}.json"

    @contextmanager
    def _draft(self, parts: Iterable[bytes]) -> Iterator[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{secrets.token_hex(8)}.tmp"
        try:
            with draft.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def _describe(path: Path) -> TaskFile:
    whole, chunks = hashlib.sha256(), []
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
            whole.update(chunk)
            chunks.append(hashlib.sha256(chunk).digest())
        return TaskFile(size=file.tell(), sha256=whole.digest(), chunks=tuple(chunks))


@lru_cache(maxsize=128)
def _load(path: Path, sha256: bytes, *_state: int) -> Rows | str:
    """A refusal is kept too, so that a bad file costs its check only once."""
    try:
        return Rows(path, sha256)
    except Unusable as reason:
        return str(reason)
