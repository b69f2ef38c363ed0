"""Remembers the folders of local base models, for adapters that were exported on this machine.

An export must not name a path of this machine. The path is kept in the user's cache under the model's
fingerprint, so that `--from-adapter` still finds the base here. Without it, `--model` names the base.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.machine import cache_folder
from swarmnode.storage.files import read_record, write_record


def remember_base(fingerprint: str, folder: str) -> None:
    with suppress(OSError):
        (note := _record_path(fingerprint)).parent.mkdir(parents=True, exist_ok=True)
        write_record(note, {"folder": folder}, durable=False)


def recall_base(fingerprint: object) -> str | None:
    with suppress(OSError, SwarmnodeError):
        folder = (read_record(_record_path(fingerprint)) or {}).get("folder")
        if isinstance(folder, str) and Path(folder).is_dir():
            return folder
    return None


def _record_path(fingerprint: object) -> Path:
    """The record's path. The fingerprint is hashed, because it may come from a stranger's adapter."""
    return cache_folder() / "bases" / f"{hashlib.sha256(ascii(fingerprint).encode()).hexdigest()[:32]}.json"
