"""Following a log that grows, is rotated, and is now and then cut short or replaced."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO


class Tail:
    """Passes each whole line and its offset to `take`. For a rewritten log, calls `restart` and rereads."""

    def __init__(
        self, newest_first: Sequence[Path], take: Callable[[bytes, int], None], restart: Callable[[], None]
    ) -> None:
        self._paths, self._take, self._restart = newest_first, take, restart
        self._inode: int | None = None
        self._offset, self._last_line = 0, b""

    def advance(self, deadline: float) -> float:
        """Reads until the end or the monotonic `deadline`. Returns the fraction of the log read so far."""
        with ExitStack() as stack:
            # Open the newest first: a rotation during this loop may then show a file twice, but hides none.
            opened = {}
            for path in self._paths:
                with suppress(FileNotFoundError, NotADirectoryError):
                    file = stack.enter_context(path.open("rb"))
                    opened[os.fstat(file.fileno()).st_ino] = file
            inodes = list(reversed(opened))
            sizes = [os.fstat(opened[inode].fileno()).st_size for inode in inodes]
            if self._inode is not None and not self._is_intact(opened.get(self._inode)):
                self._inode, self._offset, self._last_line = None, 0, b""
                self._restart()
            for place in range(0 if self._inode is None else inodes.index(self._inode), len(inodes)):
                if not self._read(opened[inodes[place]], inodes[place], deadline):
                    return min(0.999, (sum(sizes[:place]) + self._offset) / max(sum(sizes), 1))
        return 1.0

    def _is_intact(self, file: BinaryIO | None) -> bool:
        """Whether the last line read is still in place. Size cannot tell: a truncated log soon regrows."""
        if file is None:
            return False
        file.seek(self._offset - len(self._last_line))
        return file.read(len(self._last_line)) == self._last_line

    def _read(self, file: BinaryIO, inode: int, deadline: float) -> bool:
        offset = file.seek(self._offset if inode == self._inode else 0)
        for count, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            self._take(line, offset)
            offset += len(line)
            self._inode, self._offset, self._last_line = inode, offset, line
            if not count % 256 and time.monotonic() > deadline:
                return False
        return True
