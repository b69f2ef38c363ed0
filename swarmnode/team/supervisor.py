"""Keeps the averaging process running, and passes its questions to the node."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from swarmnode.child_process import ChildProcess
from swarmnode.swarm.process.client import NetworkProcess

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
_SILENT_TICKS = 1200  # unlike a clock, ticks stop while the machine sleeps
_LEAST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
_LOGGED_BYTES = 4000


class Supervisor(threading.Thread):
    def __init__(
        self, network: NetworkProcess, reply_to: Callable[[str, Any], object], on_tick: Callable[[], None]
    ) -> None:
        """Neither function is called until `is_ready` is set."""
        super().__init__(name="team", daemon=True)
        self.is_ready, self._closing = threading.Event(), threading.Event()
        self._network, self._reply_to, self._on_tick = network, reply_to, on_tick
        self._quiet_ticks = 0

    def close(self) -> None:
        self._closing.set()
        self.join()

    def run(self) -> None:
        backoff = _LEAST_BACKOFF
        while not self._closing.is_set():
            started = time.monotonic()
            with tempfile.TemporaryFile() as errors:
                self._run_process(errors)
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _LOGGED_BYTES))
                log.debug("The averaging process ended. %s", errors.read().decode(errors="replace"))
            if not self._closing.is_set():
                log.warning("Restarting the exchange of weights; training goes on. node.log has the cause.")
            has_lasted = time.monotonic() - started > _LONGEST_BACKOFF
            backoff = _LEAST_BACKOFF if has_lasted else min(2 * backoff, _LONGEST_BACKOFF)
            self._closing.wait(backoff)

    def _run_process(self, errors: IO[bytes]) -> None:
        """Runs the process until it ends or falls silent, the daemon is replaced, or the node closes."""
        daemon, process = self._network.daemon, ChildProcess("swarmnode.team.worker", stderr=errors)
        answering = threading.Thread(target=self._keep_answering, args=[process], daemon=True)
        answering.start()
        self._quiet_ticks = 0
        while answering.is_alive() and daemon == self._network.daemon and self._quiet_ticks < _SILENT_TICKS:
            if self._closing.wait(TICK_SECONDS):
                break
            if self.is_ready.is_set():
                self._quiet_ticks += 1
                self._on_tick()
        process.stop()
        answering.join()

    def _keep_answering(self, process: ChildProcess) -> None:
        while process.is_running() and not self.is_ready.wait(TICK_SECONDS):
            pass
        while self.is_ready.is_set() and (message := process.receive()):
            self._quiet_ticks = 0
            process.send("reply", self._reply_to(*message))
