"""The questions that a home's weights have been trained on, so that none is later called held out."""

import logging
from collections.abc import Iterable
from pathlib import Path

from swarmnode.errors import RepeatedWarnings, SwarmnodeError
from swarmnode.storage.files import open_private

log = logging.getLogger(__name__)

_HEADER = b"swarmnode-trained-questions 1\n"


class TrainedQuestions:
    """A set of question keys. The file has a header line, and then a line of hex digits for each key."""

    def __init__(self, home: Path) -> None:
        self._path, self._warnings = home / "trained-questions.txt", RepeatedWarnings(log)
        content = self._path.read_bytes() if self._path.exists() else b""
        header, *lines = content.splitlines(keepends=True) or [b""]
        if not _HEADER.startswith(header):
            raise SwarmnodeError(
                f"{self._path} is damaged, or of a newer release.", "Upgrade, or restore it."
            )
        self._keys = set(map(bytes.strip, lines))
        # A kill may have cut the header or the last line short. The next write first ends that line.
        self._unwritten = _HEADER[len(header) :] or (b"\n" if lines and lines[-1][-1:] != b"\n" else b"")

    def __contains__(self, key: object) -> bool:
        return isinstance(key, bytes) and key.hex().encode() in self._keys

    def add(self, keys: Iterable[bytes]) -> None:
        new = {key.hex().encode() for key in keys} - self._keys
        if not new:
            return
        self._keys |= new
        self._unwritten += b"".join(line + b"\n" for line in sorted(new))
        try:
            with open(self._path, "ab", buffering=0, opener=open_private) as file:
                self._unwritten = self._unwritten[file.write(self._unwritten) :]
        except OSError as error:
            self._warnings.warn("Could not write %s: %s. Will try again.", self._path, error.strerror)
