"""Signs new revisions of a manifest, and merges in revisions that this home had missed when it signed.

A restored backup, or a second home with the organiser's key, may sign on top of an outdated revision. So each
revision's parent is stored. A revision numbered between a parent and its child was missed, and is merged in.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from swarmnode.protocol.codec import MAX_CONTAINER_ITEMS, Rejected
from swarmnode.protocol.envelope import MANIFEST, Envelope, seal, unseal
from swarmnode.protocol.manifest import Manifest, read_manifest
from swarmnode.storage.files import write_atomically
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_KEPT_PARENTS = 32
_KEY_LISTS = ("banned", "allowed", "teachers", "judges")


class Revisions:
    def __init__(self, home: Home, files: SwarmFiles) -> None:
        self._home, self._files, self._swarm = home, files, files.invite.swarm
        self._folder = home.swarm_folder(self._swarm) / "parents"

    @contextmanager
    def changing(self, timeout: float = -1) -> Iterator[None]:
        """Hold this from reading to signing, so that no two commands start from the same revision."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / "lock", timeout=timeout):
            yield

    def sign(self, manifest: Manifest, made_from: Manifest | None = None) -> Manifest:
        """Signs `manifest`, merged with any changes received since `made_from`. Returns what was signed."""
        with self._files.manifest_lock:
            if made_from and (current := self._files.manifest()) and current != made_from:
                manifest = _three_way_merge(made_from, manifest, current)
            self._sign(manifest)
        return manifest

    def _sign(self, manifest: Manifest) -> None:
        revision, parent = 1, self._files.signed_manifest()
        if parent:
            # Use at least the Unix time, in case the key has moved to a home with an outdated manifest.
            revision = max(unseal(parent, self._swarm).sequence + 1, int(time.time()))
            write_atomically(self._folder / str(revision), parent)
            for path in self._parent_files()[:-_KEPT_PARENTS]:
                path.unlink()
        self._files.save_manifest(
            seal(self._home.identity(), self._swarm, MANIFEST, revision, manifest.encode())
        )

    def is_missed(self, revision: int) -> bool:
        return self._gap(revision) is not None

    def merge(self, envelope: Envelope, data: bytes) -> None:
        """Merges in a missed, already verified manifest. Raises TimeoutError while a command has the lock."""
        with self.changing(timeout=0):
            gap = self._gap(envelope.sequence)
            ours = self._files.manifest() if gap else None
            if not (gap and ours):
                return
            path, parent = gap
            base, theirs = read_manifest(parent), read_manifest(envelope)
            merged = _three_way_merge(base, ours, theirs)
            if merged != ours:
                self.sign(merged)
            write_atomically(path, data)  # the new parent, so neither it nor an older one is merged again

    def _parent_files(self) -> list[Path]:
        """The stored parents, oldest first. Each file is named after its child's revision."""
        return sorted(self._folder.glob("[0-9]*[0-9]"), key=lambda path: int(path.name))

    def _gap(self, revision: int) -> tuple[Path, Envelope] | None:
        """(parent's file, parent) if `revision` lies between a revision signed here and its parent."""
        with suppress(OSError, Rejected):
            if path := next((one for one in self._parent_files() if revision < int(one.name)), None):
                parent = unseal(path.read_bytes(), self._swarm)
                return (path, parent) if parent.sequence < revision else None
        return None


def _three_way_merge(base: Manifest, ours: Manifest, theirs: Manifest) -> Manifest:
    """Applies both sides' changes to `base`, and logs them. If both changed one rule, `ours` wins."""
    fields = {
        name: _merged(name, *(getattr(one, name) for one in (base, ours, theirs))) for name in dict(ours)
    }
    restored = [name for name, value in fields.items() if value != getattr(ours, name)]
    clashes = [
        name
        for name in fields
        if name not in _KEY_LISTS and getattr(theirs, name) not in (getattr(base, name), fields[name])
    ]
    if restored or clashes:
        message = "Members hold changes of the rules that this home lacked. Put back: %s. Overruled: %s."
        log.warning(message, ", ".join(restored) or "none", ", ".join(clashes) or "none")
    return Manifest.model_validate(fields)


def _merged(name: str, base: Any, ours: Any, theirs: Any) -> Any:
    if ours == base or theirs == base:
        return theirs if ours == base else ours
    if name not in _KEY_LISTS or (name == "allowed" and None in (ours, theirs)):
        return ours
    before, mine, other = (set(one or ()) for one in (base, ours, theirs))
    keys = tuple(sorted((mine | (other - before)) - (before - other)))
    if len(keys) > MAX_CONTAINER_ITEMS:
        log.warning("The merged list of %s peers would be too long, so this home's list is kept.", name)
        return ours
    return keys if name == "allowed" else keys or None
