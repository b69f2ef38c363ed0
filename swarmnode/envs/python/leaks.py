"""Detects leaks in a user's code, so that its worker is replaced before it reaches a limit.

At the limit, code that catches every error would score all answers 0.
"""

import errno
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import psutil

_MAX_OPEN_FILES = 4096
_MAX_CHILDREN = 256
_CALLS_BETWEEN_CHILD_COUNTS = 16  # counting reads the machine's whole list of processes
_EXHAUSTED = {errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EAGAIN}
_EXHAUSTED_MESSAGES = ("can't start new thread", "can't allocate memory")  # Python's and torch's


def is_out_of_resources(error: BaseException) -> bool:
    """Whether the process lacked memory, files or threads, which says nothing about the call's arguments."""
    if isinstance(error, OSError):
        return error.errno in _EXHAUSTED
    if isinstance(error, RuntimeError):
        return any(message in str(error) for message in _EXHAUSTED_MESSAGES)
    return isinstance(error, MemoryError)


@dataclass
class _Gauge:
    name: str
    limit: int
    read: Callable[[], int]
    every: int = 1  # calls between readings
    first: int | None = None  # the baseline, read after the first call, which may load a model
    last: int = 0

    def is_nearly_full(self) -> bool:
        """Whether use grew, and limit - used < max(growth, (limit - first) / 4)."""
        used = self.read()
        if self.first is None:
            self.first = self.last = used
        growth, self.last = used - self.last, used
        return growth > 0 and self.limit - used < max(growth, (self.limit - self.first) / 4)


class LeakWatch:
    of_this_process: ClassVar["LeakWatch | None"] = None

    def __init__(self, memory: int) -> None:
        process, self._calls, LeakWatch.of_this_process = psutil.Process(), 0, self
        # Linux limits the data segment, touched or not. Elsewhere the node watches resident memory.
        measure = "data" if sys.platform == "linux" else "rss"
        self._gauges = [
            _Gauge("memory", memory, lambda: getattr(process.memory_info(), measure)),
            _Gauge(
                "child processes",
                _MAX_CHILDREN,
                lambda: len(process.children(recursive=True)),
                _CALLS_BETWEEN_CHILD_COUNTS,
            ),
        ]
        if sys.platform != "win32":
            import resource

            allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            limit = allowed if 0 < allowed < _MAX_OPEN_FILES else _MAX_OPEN_FILES
            self._gauges.append(_Gauge("open files", limit, process.num_fds))

    def after_call(self) -> str:
        """The name of a resource that is running out, or ""."""
        due = [gauge for gauge in self._gauges if self._calls % gauge.every == 0]
        self._calls += 1
        return next((gauge.name for gauge in due if gauge.is_nearly_full()), "")

    @classmethod
    def require_room(cls) -> None:
        """For a request that calls the user's code many times. A MemoryError repeats it in a new process."""
        watch = cls.of_this_process
        if watch and watch._calls and (resource := watch.after_call()):
            raise MemoryError(f"it keeps taking more {resource}")
