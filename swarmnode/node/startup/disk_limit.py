"""Compares `--max-disk` with what a home stores.

A node refuses too low a limit, and only `shrink` deletes.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize

from swarmnode.config.models import METRICS_SHARE, DiskSettings
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.archive import Archive
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import write_atomically
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.log import MAX_BYTES, OLDER_FILES, with_older
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_LINE_BYTES = 16 * 1024  # a metrics file can exceed its limit by one line


class _Excess(NamedTuple):
    part: str
    stored: int  # in bytes, like the next field
    allowed: int


def metrics_file_bytes(settings: DiskSettings) -> int:
    """The size at which metrics.jsonl is rotated."""
    if settings.max_disk is None:
        return MAX_BYTES
    return min(MAX_BYTES, int(settings.max_disk * METRICS_SHARE / (OLDER_FILES + 1)))


def require_room(home: Home, settings: DiskSettings, invite: str, role: str) -> None:
    """Raises if running with these settings would delete some of what is stored."""
    for part, stored, allowed in _excesses(home, settings, invite, role):
        limit = "The default limit" if settings.max_disk is None else f"--max-disk {_size(settings.max_disk)}"
        raise SwarmnodeError(
            f"{limit} leaves {_size(max(allowed, 0))} for the {part}, and {home.path} stores "
            f"{_size(stored)}. Nothing was deleted.",
            f"Give a larger --max-disk, or delete the excess with {home.command('shrink --max-disk SIZE')}.",
        )


def shrink(home: Home, settings: DiskSettings, invite: str, role: str) -> None:
    """Deletes the commonest archived groups, the oldest checkpoints and the oldest metrics, until all fit."""
    with home.locked():
        if not (excesses := list(_excesses(home, settings, invite, role))):
            log.info("%s fits already, so nothing was deleted.", home.path)
        for part, _, allowed in excesses:
            if part == "archive":
                with closing(Archive(SwarmFiles(home, invite).archive_file, allowed)) as archive:
                    before = archive.episodes()
                    archive.shrink()
                    log.info("Deleted %d of the archive's %d episodes.", before - archive.episodes(), before)
            elif part == "checkpoints":
                _delete_old_checkpoints(home, allowed)
            else:
                _delete_old_metrics(home, allowed)


def _excesses(home: Home, settings: DiskSettings, invite: str, role: str) -> Iterator[_Excess]:
    path = SwarmFiles(home, invite).archive_file
    if settings.archive and path.exists() and (stored := path.stat().st_size) > settings.archive_bytes(role):
        yield _Excess("archive", stored, settings.archive_bytes(role))
    if role == "seed" or settings.checkpoint_bytes is None:
        return
    sizes = [_folder_bytes(folder) for folder in _checkpoints(home)]
    if sizes[1:] and sum(sizes) > settings.checkpoint_bytes:
        yield _Excess("checkpoints", sum(sizes), settings.checkpoint_bytes)
    stored = sum(path.stat().st_size for path in with_older(home.metrics_file) if path.exists())
    if stored > (OLDER_FILES + 1) * (metrics_file_bytes(settings) + _LINE_BYTES):
        yield _Excess("metrics", stored, (OLDER_FILES + 1) * metrics_file_bytes(settings))


def _delete_old_checkpoints(home: Home, allowed: int) -> None:
    """Deletes the oldest checkpoints. The newest undamaged checkpoint is always kept."""
    whole, folders = Checkpoints(home.checkpoints).latest(), _checkpoints(home)
    for folder in [one for one in folders if not (whole and one == whole.folder)]:
        if sum(map(_folder_bytes, _checkpoints(home))) > allowed:
            shutil.rmtree(folder)
            log.info("Deleted the checkpoint %s.", folder.name)


def _delete_old_metrics(home: Home, allowed: int) -> None:
    for path in filter(Path.exists, with_older(home.metrics_file)):  # the newest first
        if (size := path.stat().st_size) > allowed:
            kept = path.read_bytes()[size - max(allowed, 0) :].partition(b"\n")[2]
            write_atomically(path, kept)
            log.info("Deleted the oldest %s of %s.", _size(size - len(kept)), path.name)
        allowed -= size


def _checkpoints(home: Home) -> list[Path]:
    """The home's checkpoints, oldest first."""
    return Checkpoints(home.checkpoints).newest_first()[::-1]


def _folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _size(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True)
