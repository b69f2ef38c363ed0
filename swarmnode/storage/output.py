"""Writes a command's output so that it is whole or absent, replaces nothing, and can be run again.

Files are written in a hidden, locked draft folder, and then moved out one by one. The draft lists the files
before the first move. By the lock, the next run tells a killed command's draft from a running command's, and
by the list it removes what the killed command had moved.
"""

import os
import re
import shutil
import string
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.files import flush_to_disk, read_record, write_record

_DRAFT_PREFIX = ".swarmnode-draft-"
_LOCK, _FILES, _MOVES = "lock", "files", "moves.json"  # in a draft


def require_unused(out: Path) -> None:
    """Raises SwarmnodeError unless `out` is new or empty. First removes what a killed command left."""
    for draft in out.glob(f"{_DRAFT_PREFIX}*"):
        _discard_unless_running(draft)
    if out.is_file():
        raise SwarmnodeError(f"{out} exists and is not an empty folder. Choose another, or remove it.")
    if entry := min(out.glob("*"), default=None):
        if entry.name.startswith(_DRAFT_PREFIX):
            raise SwarmnodeError(f"Another command is writing in {out}.", "Wait for it, or choose another.")
        raise SwarmnodeError(
            f"{out} is not an empty folder: it holds {entry.name}.", "Choose another, or empty it."
        )


def require_new(folder: Path, names: Collection[str]) -> None:
    """Raises SwarmnodeError if any of `names` is in `folder`. First removes what a killed command left."""
    for files in folder.glob(f"{_DRAFT_PREFIX}*/{_FILES}"):
        moves = _moves(files.parent)
        if not moves or moves.keys() & set(names):
            _discard_unless_running(files.parent)
    _refuse_taken(folder, names)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder whose files then move into `folder`, with the user's ordinary permissions."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=folder))
        try:
            with FileLock(draft / _LOCK):
                (draft / _FILES).mkdir()
                yield draft / _FILES
                _move_out(draft)
        finally:
            _discard(draft)
    except BaseException as error:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        # The tokenizers library reports a failed write as a bare Exception.
        if isinstance(error, OSError | SafetensorError) or "(os error" in str(error):
            cause = getattr(error, "strerror", None) or first_line(error)
            raise SwarmnodeError(
                f"Could not write in {folder}: {cause}.",
                "Check that the disk has room and that you may write there.",
            ) from error
        raise


def _move_out(draft: Path) -> None:
    (ordinary := draft / "mode").touch()
    for file in _files_of(draft / _FILES):
        shutil.copymode(ordinary, file)  # safetensors writes files that only their owner can read
        flush_to_disk(file)
    entries = sorted((draft / _FILES).iterdir())
    _refuse_taken(draft.parent, [entry.name for entry in entries])  # a name may have been taken meanwhile
    write_record(draft / _MOVES, {"entries": {entry.name: _stamp(entry) for entry in entries}})
    for entry in entries:
        entry.rename(draft.parent / entry.name)
    (draft / _MOVES).unlink()


def _refuse_taken(folder: Path, names: Collection[str]) -> None:
    for name in names:
        if os.path.lexists(folder / name):
            raise SwarmnodeError(f"{folder / name} exists. Choose another name, or remove it.")


def _discard_unless_running(draft: Path) -> None:
    with suppress(Timeout):
        with FileLock(draft / _LOCK, timeout=0):
            pass  # Windows cannot remove a lock file that is held
        _discard(draft)


def _discard(draft: Path) -> None:
    """Removes a draft, and the files of its unfinished move unless the user has changed them since."""
    for name, stamp in _moves(draft).items():
        if _stamp(moved := draft.parent / name) == stamp:
            moved.rename(draft / _FILES / name)
    shutil.rmtree(draft, ignore_errors=True)


def _moves(draft: Path) -> dict[str, object]:
    """The stamp of each entry that was about to be moved. Empty before the first move and after the last."""
    entries = (read_record(draft / _MOVES) or {}).get("entries", {})
    return {name: stamp for name, stamp in entries.items() if Path(name).name == name}


def _stamp(entry: Path) -> list[list[int]]:
    """The size and modification time of each file in `entry`. A move keeps these, and an edit does not."""
    return [[found.st_size, found.st_mtime_ns] for found in map(Path.stat, _files_of(entry))]


def _files_of(entry: Path) -> list[Path]:
    return [path for path in (entry, *sorted(entry.rglob("*"))) if path.is_file()]


def markdown_text(text: str) -> str:
    """A name that a peer or an organiser chose, as plain text on one line of Markdown."""
    return re.sub(f"([{re.escape(string.punctuation)}])", r"\\\1", " ".join(text.split()))


def markdown_block(text: str) -> str:
    """An organiser's text in a code block that it cannot close. Control characters are escaped."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    shown = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)
    return f"{fence}text\n{shown}\n{fence}"
