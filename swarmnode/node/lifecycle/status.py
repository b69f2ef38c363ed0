"""Keeps a running node's status.json fresh, and passes each status to whoever is watching."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from swarmnode.errors import first_line
from swarmnode.node.lifecycle.resource_limits import Pause
from swarmnode.node.lifecycle.self_report import SelfReport
from swarmnode.node.lifecycle.stopping import StopRequest
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus, RoundMetrics
from swarmnode.swarm.process.client import NetworkProcess

log = logging.getLogger(__name__)

Watcher = Callable[[NodeStatus], None]

_REFRESH_SECONDS = 1.0
_SECONDS_TO_FIND_PEERS = 5.0


class StatusWriter:
    def __init__(
        self, home: Home, network: NetworkProcess, status: NodeStatus, watcher: Watcher | None
    ) -> None:
        self._home, self._network, self._watcher = home, network, watcher
        self._earlier, self.status = status.model_copy(), status
        self._lock = threading.Lock()
        self._alone: bool | None = None
        self._started, self._start_time = time.monotonic(), time.time()
        self.resume_after(Checkpoints(home.checkpoints).newest_round() or 0)

    def resume_after(self, round: int) -> None:
        """The figures go back to those of that round, here and for the swarm."""
        with self._lock:
            self._report = SelfReport(self._home, self.status, round)
            self._network.announce(**self._report.for_the_swarm())

    def add(self, metrics: RoundMetrics, advice: str = "") -> None:
        with self.editing() as status:
            self._report.add(metrics)
            self._network.announce(**self._report.for_the_swarm())
            status.advice = advice

    @contextmanager
    def editing(self) -> Iterator[NodeStatus]:
        """Afterwards the network's figures are added, and the file is written."""
        network, earlier, status, ledger = self._network, self._earlier, self.status, self._home.ledger
        with self._lock:
            yield status
            status.addresses, status.banned = network.addresses, network.distrusted
            status.peers = network.peers if status.is_active else 0
            status.groups_received = earlier.groups_received + network.received
            status.groups_given = earlier.groups_given + network.given
            status.rejected = dict(Counter(earlier.rejected) + network.rejections())
            status.groups_taught, status.is_banned = network.taught, network.is_banned
            status.trouble = network.trouble or ledger.trouble(self._start_time)
            status.spend = ledger.spend()
            status.updated = round(time.time(), 3)
            with suppress(OSError):  # a full disk is reported by the next metrics line or checkpoint
                write_record(self._home.status_file, status.model_dump(), durable=False)
        if self._watcher:
            self._watcher(status)

    def doing(self, detail: str) -> None:
        log.info("%s", detail)
        with self.editing() as status:
            status.detail = detail

    def note_pause(self, pause: Pause | None, activity: str) -> None:
        self._network.announce(paused=bool(pause))
        with self.editing() as status:
            status.state = "paused" if pause else "running"
            status.paused_by, status.detail = pause or (None, activity)
        log.info("%s", status.detail)

    @contextmanager
    def kept_fresh(self, stop: StopRequest) -> Iterator[None]:
        """Peers come and go during a long round too."""
        done = threading.Event()

        def refresh() -> None:
            while not done.wait(_REFRESH_SECONDS):
                if self._home.stop_file.exists():
                    self._home.stop_file.unlink(missing_ok=True)
                    stop.request()
                self._log_peers()
                with self.editing():
                    pass

        thread, failure = threading.Thread(target=refresh, name="status", daemon=True), ""
        with self.editing() as status:
            status.state = "starting"
        thread.start()
        try:
            yield
        except Exception as error:
            failure = first_line(error)
            raise
        finally:
            done.set()
            thread.join()
            with self.editing() as status:
                status.state, status.paused_by = "failed" if failure else "stopped", None
                status.detail = failure or status.detail

    def _log_peers(self) -> None:
        peers, is_late = self._network.peers, time.monotonic() - self._started > _SECONDS_TO_FIND_PEERS
        if self._alone != (not peers) and (peers or is_late):
            self._alone = not peers
            if peers:
                log.info("In touch with %d peer%s.", peers, "s" * (peers > 1))
            else:
                doing = "trains alone, and keeps" if self.status.role == "train" else "keeps"
                log.info("No peer is reachable. This node %s looking for peers.", doing)
