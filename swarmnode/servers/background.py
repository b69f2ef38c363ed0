"""Requests on background threads that never keep the process alive.

ThreadPoolExecutor joins its threads at exit, so a server that hangs would keep a stopped node running.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.05


class _Job(Future[T]):
    def __init__(self, work: Callable[[], T], while_waiting: Callable[[], None]) -> None:
        super().__init__()
        self.work: Callable[[], T] | None = work
        self._while_waiting = while_waiting

    def result(self, timeout: float | None = None) -> T:
        while timeout is None and not self.done():
            self._while_waiting()
            wait([self], _POLL_SECONDS)
        return super().result(timeout)

    def run(self) -> None:
        work, self.work = self.work, None
        if work and self.set_running_or_notify_cancel():
            try:
                self.set_result(work())
            except Exception as error:  # noqa: BLE001 - whoever asks for the result gets it
                self.set_exception(error)


class Background:
    """Runs `at_once` jobs at a time. A wait for a result polls `while_waiting`, which may raise to end it."""

    def __init__(self, at_once: int, while_waiting: Callable[[], None]) -> None:
        self._free_threads, self._while_waiting = at_once, while_waiting
        self._queue, self._lock = deque[_Job[Any]](), threading.Lock()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        job = _Job(work, self._while_waiting)
        with self._lock:
            self._queue.append(job)
            if self._free_threads:
                self._free_threads -= 1
                threading.Thread(target=self._work, name="server-request", daemon=True).start()
        return job

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._free_threads += 1
                    return
                job = self._queue.popleft()
            job.run()
