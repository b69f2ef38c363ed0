"""The node's end of the network process. It restarts that process if it dies, and never blocks on it."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from swarmnode.child_process import ChildProcess
from swarmnode.config.models import NetworkSettings
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.envelope import GROUP, SUCCESS
from swarmnode.protocol.skills import SuccessRates
from swarmnode.storage.records import MemberCounts
from swarmnode.swarm.buffer import BufferedSwarm, Demand
from swarmnode.swarm.process.messages import BANNED, MUST_UPGRADE, NOT_ALLOWED, Presence, Report, Start
from swarmnode.types import Demonstration, Intake, RolloutGroup

log = logging.getLogger(__name__)

_SILENT_TICKS = 300  # ticks of about 0.1 s; unlike a clock, ticks stop while the machine sleeps
_MAX_BACKOFF_SECONDS = 10.0
_MOST_UNFETCHED = 12  # as many as a learner takes in one round


class NetworkProcess(BufferedSwarm):
    def __init__(
        self,
        settings: NetworkSettings,
        role: str,
        guarded: bool,
        intake: Intake,
        addresses: Sequence[str],
    ) -> None:
        """`settings` must name the swarm. `role` is the node's, or seed or observe."""
        super().__init__(intake, round_robin=guarded)
        self.addresses = list(addresses)
        self.received = self.given = self.taught = self.learners = self._peers = 0
        self.samples_on_demand = False  # if set, sample more of a kind only after peers have fetched the last
        self._unfetched: Counter[str] = Counter()
        self.distrusted: list[str] = []
        self.must_upgrade = self.is_banned = self._is_left_out = False
        self.demonstrations_received = 0  # `received` includes these
        self.members = MemberCounts()
        self.presence: dict[str, Presence] = {}
        self._requests: dict[str, SuccessRates] = {}
        self.manifest_changed = threading.Event()
        self._start = Start(settings=settings, role=role, guarded=guarded, addresses=[])
        self.daemon: tuple[str, int] | None = None  # the control socket and pid of go-libp2p's daemon
        self._status: dict[str, object] = {}
        self._outbox: queue.Queue[tuple[str, object]] = queue.Queue(maxsize=64)
        self._settled, self._closing = threading.Event(), threading.Event()
        self._has_run = False
        self._failure = ""
        self._quiet_ticks = 0
        self._supervisor = threading.Thread(target=self._supervise, name="network", daemon=True)

    def __enter__(self) -> Self:
        """Starts the process, and raises if it cannot start at all. If it fails later, it is restarted."""
        self._supervisor.start()
        try:
            self._settled.wait()
            if not self._has_run:
                raise SwarmnodeError(self._failure)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._supervisor.join()

    @property
    def peers(self) -> int:
        return self._peers

    @property
    def trouble(self) -> str:
        if self.must_upgrade:
            return MUST_UPGRADE
        if self.is_banned:
            return NOT_ALLOWED if self._is_left_out else BANNED
        return ""

    @property
    def requests_by_peer(self) -> Mapping[str, SuccessRates]:
        return self._requests

    def share(self, groups: Sequence[RolloutGroup]) -> None:
        self._send("share", list(groups))
        with self._lock:  # until the next report has the true counts
            self._unfetched[SUCCESS] += sum(isinstance(one, Demonstration) for one in groups)
            self._unfetched[GROUP] += sum(not one.zero_variance for one in groups)

    def has_use_for(self, kind: str) -> bool:
        return not self.samples_on_demand or self._unfetched[kind] < _MOST_UNFETCHED

    def is_taken_up(self) -> bool:
        return self.has_use_for(GROUP) or (bool(self._requests) and self.has_use_for(SUCCESS))

    def announce(self, **status: object) -> None:
        self._status = self._status | status
        if status.get("team"):
            self.teammates = self.teammates or frozenset()
        self._send("status", self._status)

    def rejections(self) -> Counter[str]:
        with self._lock:
            return self.rejected.copy()

    def _send_demand(self, demand: Demand) -> None:
        self._send("demand", demand)

    def _send(self, kind: str, body: Any) -> None:
        with suppress(queue.Full):  # the process is down, and each round sends newer messages
            self._outbox.put_nowait((kind, body))

    def _supervise(self) -> None:
        backoff = 0.5
        while not self._closing.is_set():
            started = time.monotonic()
            self._failure = ""
            try:
                self._run_process()
            except OSError as error:
                self._failure = f"The network process could not start: {error}."
            self._peers = 0
            self._settled.set()
            if self._has_run and not self._closing.is_set():
                backoff = 0.5 if time.monotonic() - started > 10 else min(2 * backoff, _MAX_BACKOFF_SECONDS)
                log.warning("Restarting the network; training goes on. %s", self._failure)
            self._closing.wait(backoff if self._has_run else None)

    def _run_process(self) -> None:
        """Runs the process until it ends, falls silent or is closed."""
        process = ChildProcess("swarmnode.swarm.process.worker")
        pumps = [
            threading.Thread(target=pump, args=[process], daemon=True) for pump in (self._read, self._write)
        ]
        for pump in pumps:
            pump.start()
        self._quiet_ticks = 0
        while process.is_running() and self._quiet_ticks < _SILENT_TICKS and not self._closing.wait(0.1):
            self._quiet_ticks += 1
        code = process.stop(grace_seconds=5)
        for pump in pumps:
            pump.join()
        self._failure = self._failure or f"The network process ended with code {code}."

    def _write(self, process: ChildProcess) -> None:
        self._start.addresses, self._start.status = self.addresses, self._status
        process.send("start", self._start.model_dump(mode="json"))
        process.send("demand", self.demand())
        while process.is_running() and not (self._closing.is_set() and self._outbox.empty()):
            with suppress(queue.Empty):
                process.send(*self._outbox.get(timeout=0.1))
        process.close_input()

    def _read(self, process: ChildProcess) -> None:
        while message := process.receive():
            self._quiet_ticks = 0
            with self._lock:
                self._handle(*message)

    def _handle(self, kind: str, body: Any) -> None:
        if kind == "group":
            group, neighbour = body
            self.add(group, neighbour)
            self.received += 1
            self.demonstrations_received += isinstance(group, Demonstration)
        elif kind == "report":
            report: Report = body
            self.addresses, self._peers, self.distrusted = report.addresses, report.peers, report.distrusted
            earlier, self.must_upgrade, self.is_banned = self.trouble, report.must_upgrade, report.is_banned
            self._is_left_out, self.members, self.presence = (
                report.is_left_out,
                report.members,
                report.presence,
            )
            if self.trouble not in (earlier, ""):
                log.warning("%s", self.trouble)
            elif earlier == BANNED and not self.trouble:
                log.info("The ban on this node is lifted.")
            elif earlier == NOT_ALLOWED and not self.trouble:
                log.info("The swarm admits this node now.")
            self._requests, self.taught = report.requests_by_peer, report.taught
            self.learners, self._unfetched = report.learners, Counter(report.unfetched)
            self.daemon, self.outsiders = report.daemon, report.outsiders
            self.teammates = frozenset(report.teammates) if self._status.get("team") else None
            self.given += report.given
            self.rejected.update(report.rejected)
            self._has_run = True
            self._settled.set()
        elif kind == "manifest":
            self.clear()  # they were scored by the old rules, and their origins may be banned now
            self.manifest_changed.set()
        elif kind == "failure":
            self._failure = body
