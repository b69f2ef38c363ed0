"""Tells swarmnode's files from the user's, in a folder that may hold both.

A folder can become a home, or a simulation's folder, only if it holds no file under a name that swarmnode
writes. A marker file then records that those names are swarmnode's. Other names are never touched.
"""

import json
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.identity import Identity
from swarmnode.storage.files import write_record
from swarmnode.storage.migrations.home import MERGED_FILES, UNMARKED_HOME_RECORDS
from swarmnode.storage.migrations.simulation import UNMARKED_SIMULATION_RECORDS

_HEAD_BYTES = 2**20
_IN_A_TASK_STORE = re.compile(
    r"[0-9a-f]{64}|(\.swarmnode-)?[0-9a-f]{16}\.tmp|tmp\w{8}|pinned-[0-9a-f]{64}\.path|python-.+\.json"
)


@dataclass(frozen=True)
class FolderKind:
    """What swarmnode writes at the top of one kind of folder."""

    option: str  # the flag that names the folder
    marker: str
    mode: int  # the permissions of a folder that swarmnode makes
    private_names: str  # a regular expression for the entries that only the owner may read
    public_names: str  # a regular expression for the other entries
    subfolders: tuple[str, ...]  # created private at the start, so that their later contents are private
    proofs: tuple[tuple[str, str], ...]  # (glob, key) of records that identify a folder with no marker

    def owns(self, folder: Path) -> bool:
        """Whether the folder is swarmnode's: it has the marker, or else one of the records in `proofs`."""
        return (folder / self.marker).exists() or any(
            {"format", key} <= _first_object(path).keys()
            for pattern, key in self.proofs
            for path in folder.glob(pattern)
        )

    def check(self, folder: Path) -> None:
        """Raises if using the folder could change a file of the user's. Nothing is written."""
        # List before `owns`: a process that claims the folder meanwhile writes its marker before any file.
        entries = _entries(folder, f"{self.private_names}|{self.public_names}")
        is_ours = self.owns(folder)
        taken = [one.name for one in entries if (_was_replaced(one) if is_ours else not _is_leftover(one))]
        if taken:
            raise SwarmnodeError(
                f"{folder} holds {', '.join(taken)}, which swarmnode did not write and would overwrite.",
                f"Give {self.option} a new or empty folder, such as {folder / 'swarmnode'}.",
            )

    def claim(self, folder: Path) -> None:
        """Marks the folder as ours. An existing folder keeps its mode, so its entries are made private."""
        self.check(folder)
        folder.mkdir(mode=self.mode, parents=True, exist_ok=True)
        if not (folder / self.marker).exists():
            for entry in _entries(folder, self.private_names):
                _make_private(entry)
            write_record(folder / self.marker, {})
        for name in self.subfolders:
            (folder / name).mkdir(mode=0o700, exist_ok=True)


NODE_HOME = FolderKind(
    option="--home",
    marker=".swarmnode-home",
    mode=0o700,
    private_names=(
        r"identity\.key|(node|status|baseline|swarm|leaderboard|rollouts)\.json"
        r"|(metrics|online)(\.[1-3])?\.jsonl|node\.log(\.[12])?|lock|pause|stop"
        r"|trained-questions\.txt"
        r"|checkpoints|tasks|swarms|tensorboard|wandb"
        rf"|{'|'.join(map(re.escape, MERGED_FILES))}"
    ),
    public_names="",
    subfolders=("tasks", "swarms"),
    proofs=(("node.json", "profile"), *UNMARKED_HOME_RECORDS),  # a copy with `cp *` loses the marker
)
SIMULATION = FolderKind(
    option="--out",
    marker=".swarmnode-simulation",
    mode=0o777,
    private_names=r"sweep\.json|lock|runs|tasks",
    public_names=(
        r"summary\.json|report\.html|(arms|curves|solutions)\.csv"
        r"|(curves|local-by-task|heldout-by-task|spread)\.png"
    ),
    subfolders=("tasks", "runs"),
    proofs=UNMARKED_SIMULATION_RECORDS,
)


def _entries(folder: Path, names: str) -> list[Path]:
    return sorted(one for one in folder.glob("*") if re.fullmatch(names, one.name))


def _is_leftover(entry: Path) -> bool:
    """Whether a failed command of ours may have left this entry, before it wrote its first record."""
    with suppress(OSError, ValueError):
        if entry.name in ("lock", "node.log"):
            return entry.is_file() and entry.stat().st_size == 0
        if entry.name == "identity.key":
            return bool(Identity.from_key_file(_head(entry)))
        if entry.name == "tasks":
            stored = entry.iterdir()
            return all(
                _IN_A_TASK_STORE.fullmatch(one.name) or "format" in _first_object(one) for one in stored
            )
        if entry.name == "swarms":
            return all(re.fullmatch("[0-9a-f]{32,}", one.name) for one in entry.iterdir())
    return False


def _was_replaced(entry: Path) -> bool:
    """Whether the user has put a file of their own under one of our names. A damaged file is still ours."""
    if entry.name in ("pause", "stop"):
        return entry.is_dir() or bool(_head(entry))
    found = _first_object(entry) if entry.suffix in (".json", ".jsonl") else {}
    return bool(found) and "format" not in found


def _first_object(path: Path) -> dict[str, object]:
    """The JSON object at the start of the file, or {} if there is none."""
    try:
        found, _ = json.JSONDecoder().raw_decode(_head(path).decode("utf-8-sig", "replace").lstrip())
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES)
    return b""


def _make_private(entry: Path) -> None:
    if not entry.is_symlink():  # its target is a folder or a file that the user made
        with suppress(PermissionError):  # a FAT disk has no permissions
            entry.chmod(entry.stat().st_mode & stat.S_IRWXU)
