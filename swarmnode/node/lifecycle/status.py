"""Reports a running node's progress: in status.json, to the swarm, and to a watcher such as the terminal."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from swarmnode.errors import first_line
from swarmnode.node.lifecycle.resource_limits import Pause
from swarmnode.node.lifecycle.stopping import StopRequest
from swarmnode.node.signal_watch import Advice
from swarmnode.progress import counted, open_work
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES
from swarmnode.protocol.names import nickname
from swarmnode.protocol.skills import rates_to_wire
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import Damaged, read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.log import MetricsLog
from swarmnode.storage.metrics.summary import NodeSummary
from swarmnode.storage.records import HeldOutCheck, Learner, NodeStatus, RoundMetrics, TeamStatus
from swarmnode.swarm.process.client import NetworkProcess

log = logging.getLogger(__name__)

Watcher = Callable[[NodeStatus], None]

_REFRESH_SECONDS = 1.0
_SECONDS_TO_FIND_PEERS = 5.0
_MAX_LEARNERS = 16


class StatusWriter:
    def __init__(
        self, home: Home, network: NetworkProcess, status: NodeStatus, watcher: Watcher | None
    ) -> None:
        self._home, self._network, self._watcher = home, network, watcher
        self._earlier, self.status = status.model_copy(), status
        self.team_status: Callable[[], TeamStatus | None] = lambda: None
        self._lock = threading.Lock()
        self._logged_company: str | None = None
        self._started, self._start_time = time.monotonic(), time.time()
        self._checkpoints = Checkpoints(home.checkpoints)
        self.resume_after(self._checkpoints.newest_round() or 0)

    def resume_after(self, round: int) -> None:
        """Sets the figures back to those of `round`, the round of the checkpoint being resumed."""
        summary = NodeSummary()
        MetricsLog(self._home.metrics_file).read(
            lambda line: summary.add(line) if line.round <= round else None
        )
        with self._lock:
            summary.restore(self.status)
            self.status.rounds_undone += max(0, self.status.round - round)
            self._summary = summary
            self._report_progress(round)

    def add(self, metrics: RoundMetrics, advice: Advice | None = None) -> None:
        with self.editing() as status:
            self._summary.add(metrics)
            self._report_progress(metrics.round)
            status.advice, status.reply = advice or Advice()
            status.round_started = None

    def _report_progress(self, round: int) -> None:
        """Copies the summary's figures into the status, and announces them to the swarm."""
        status, base = self.status, None
        with suppress(Damaged):  # the dashboard names the file, and training does not need it
            base = read_as(HeldOutCheck, self._home.baseline_file)
        status.round = round
        for name, value in self._summary.as_status(base or HeldOutCheck()).items():
            setattr(status, name, value)
        if status.is_teacher:  # it reads the true answers, so its reward and pace would distort the swarm's
            return
        tasks = list(self._summary.reward_by_task.items())[-MAX_STATUS_ENTRIES:]
        self._network.announce(
            round=round,
            round_seconds=status.round_seconds,
            reward=_if_fraction(status.reward_recent),
            heldout=_if_fraction(status.heldout),
            tasks={task: mean for task, mean in tasks if _if_fraction(mean) is not None},
            solved=dict(list(status.solved.items())[-MAX_STATUS_ENTRIES:]),
            learned_from=dict(islice(status.learned_from.items(), MAX_STATUS_ENTRIES)),
        )

    @contextmanager
    def editing(self) -> Iterator[NodeStatus]:
        """Yields the status to change. Then adds the network's figures, and writes status.json."""
        network, earlier, status, ledger = self._network, self._earlier, self.status, self._home.ledger
        with self._lock:
            yield status
            is_running = status.state == "running"
            status.addresses, status.banned = network.addresses, network.distrusted
            status.peers = network.peers if status.is_active else 0
            status.groups_received = earlier.groups_received + network.received
            status.groups_given = earlier.groups_given + network.given
            status.rejected = dict(Counter(earlier.rejected) + network.rejections())
            status.groups_taught, status.is_banned = network.taught, network.is_banned
            status.trouble = network.trouble or ledger.trouble(self._start_time)
            status.spend, status.team = ledger.spend(), self.team_status()
            status.saved, status.updated = self._checkpoints.saved_weights(), round(time.time(), 3)
            status.round_started = (status.round_started or status.updated) if is_running else None
            if is_running and not status.is_teacher:  # the home now remembers them
                status.unsaved_flags = ""
            self._describe_members()
            with suppress(OSError):  # a full disk is reported by the next metrics line or checkpoint
                write_record(self._home.status_file, status.model_dump(), durable=False)
        if self._watcher:
            self._watcher(status)

    def _describe_members(self) -> None:
        """Adds who teaches this node and who asks it for demonstrations, as the network reports them."""
        network, status, presence = self._network, self.status, self._network.presence
        status.members = network.members
        status.demonstrations_received = (
            self._earlier.demonstrations_received + network.demonstrations_received
        )
        for teacher in status.teachers:
            known = presence.get(teacher.peer_id)
            teacher.name = (known and known.name) or nickname(teacher.peer_id)
            teacher.online = bool(status.peers and known.online) if known and status.is_active else None
        asking = [(id, rates) for id, rates in network.requests_by_peer.items() if rates and status.peers]
        status.learners = [
            Learner(
                peer_id=peer_id,
                name=(peer_id in presence and presence[peer_id].name) or nickname(peer_id),
                skills=rates_to_wire(rates),
            )
            for peer_id, rates in asking[:_MAX_LEARNERS]
        ]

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
        """Rewrites the status every second, since peers come and go during a long round too."""
        done = threading.Event()

        def refresh() -> None:
            while not done.wait(_REFRESH_SECONDS):
                if self._home.stop_file.exists():
                    self._home.stop_file.unlink(missing_ok=True)
                    stop.request()
                self._log_peers()
                with self.editing() as status:
                    if status.state == "starting" and (bars := [one for one in open_work() if one.total]):
                        status.detail = str(bars[-1])

        thread, failure = threading.Thread(target=refresh, name="status", daemon=True), ""
        with self.editing() as status:
            status.state = "starting"
        thread.start()
        has_returned = False
        try:
            yield
            has_returned = True
        except Exception as error:
            failure = first_line(error)
            raise
        finally:
            done.set()
            thread.join()
            with self.editing() as status:
                status.state, status.paused_by = "failed" if failure else "stopped", None
                status.detail = failure or status.detail
                status.finished = has_returned and not stop.is_asked and status.role != "observe"

    def _log_peers(self) -> None:
        """Logs when the node gains its first peer or loses its last, and when it begins to train alone."""
        peers, status = self._network.peers, self.status
        if peers:
            company, line = "peers", f"In touch with {counted(peers, 'peer')}."
        elif time.monotonic() - self._started < _SECONDS_TO_FIND_PEERS:
            return
        elif status.role != "train" or (status.state == "starting" and not status.swarm):
            company, line = "none", "No peer is reachable. This node keeps looking for peers."
        elif status.state != "running":
            return
        elif status.expects_peers or self._logged_company:
            company, line = (
                "alone",
                "No peer is reachable. This node trains alone, and keeps looking for peers.",
            )
        else:
            company, line = "alone", "This node trains alone."
        if company != self._logged_company:
            self._logged_company = company
            log.info("%s", line)


def _if_fraction(reward: float | None) -> float | None:
    """The reward if it is between 0 and 1, the range that a signed status record allows."""
    return reward if reward is not None and 0 <= reward <= 1 else None
