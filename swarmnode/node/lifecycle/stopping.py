"""Delays Ctrl-C and SIGTERM until the weights are in a state that can be saved."""

import _thread
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# `timeout` and `make` deliver one signal twice, so a repeat within this time is ignored.
_ECHO_SECONDS = 1.0


class Stopped(BaseException):
    """Raised to stop the node. It is not an Exception, so that no library's `except Exception` catches it."""


class StopRequest:
    def __init__(self) -> None:
        self.deferred = False  # until there is something to save, a signal stops the node at once
        self._asked_at: float | None = None
        self._handling = False

    @property
    def is_asked(self) -> bool:
        return self._asked_at is not None

    def check(self) -> None:
        if self.is_asked:
            raise Stopped

    def request(self) -> None:
        """Asks the node to stop, as a first Ctrl-C would. Any thread may call this."""
        if self._handling and self._asked_at is None:
            _thread.interrupt_main(signal.SIGTERM)
        elif self._asked_at is None:
            self._asked_at = time.monotonic()

    @contextmanager
    def postponed(self) -> Iterator[None]:
        self.deferred = True
        try:
            yield
        finally:
            self.deferred = False
        self.check()

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        self._handling = in_main_thread
        try:
            yield
        finally:
            self._handling = False
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _on_signal(self, *_: object) -> None:
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            if not self.deferred:
                raise Stopped
        elif time.monotonic() - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
