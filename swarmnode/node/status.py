"""What a node says about itself, in status.json and to whoever is watching it run."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.node.stopping import StopRequest
from swarmnode.storage.files import FORMAT, Damaged, read_record, write_record
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess

log = logging.getLogger(__name__)

Watcher = Callable[[dict[str, Any]], None]

_REFRESH_SECONDS = 1.0
_SECONDS_TO_FIND_PEERS = 5.0
_ACTIVE = ("starting", "running", "paused")
_CARRIED_OVER: dict[str, Any] = {
    "addresses": [],
    "rejected": {},
    "solved": {},
    "learned_from": {},
} | dict.fromkeys(("groups_given", "groups_received", "groups_used", "rollbacks"), 0)


def read_status(home: Home) -> dict[str, Any]:
    status = read_record(home.status_file)
    if status is None:
        raise SwarmnodeError(
            f"No node has run in {home.path}. Check --home, or start one with `swarmnode join`."
        )
    if status["state"] in _ACTIVE and not home.is_running():
        status |= {
            "state": "stopped",
            "detail": "It was killed, and will resume from its last checkpoint.",
            "peers": 0,
        }
    return {"format": FORMAT} | status


def carried_over(home: Home) -> dict[str, Any]:
    """What the last run's status hands on to the next."""
    earlier = {}
    with suppress(Damaged):
        earlier = read_record(home.status_file) or {}
    return {key: earlier.get(key, empty) for key, empty in _CARRIED_OVER.items()}


class StatusWriter:
    def __init__(
        self, home: Home, network: NetworkProcess, fields: dict[str, Any], watcher: Watcher | None
    ) -> None:
        self._home, self._network, self._watcher = home, network, watcher
        self._fields: dict[str, Any] = fields | {"state": "starting", "detail": "", "reward_local": None}
        self._lock = threading.Lock()
        self._alone: bool | None = None
        self._started = time.monotonic()

    def update(self, used: int = 0, **fields: Any) -> None:
        with self._lock:
            self._fields |= fields | {"groups_used": self._fields["groups_used"] + used}
            status = self._snapshot()
            with suppress(OSError):  # a full disk is reported by the next metrics line or checkpoint
                write_record(self._home.status_file, status, durable=False)
        if self._watcher:
            self._watcher(status)

    def get(self, key: str) -> Any:
        return self._fields[key]

    def doing(self, detail: str) -> None:
        log.info("%s", detail)
        self.update(detail=detail)

    @contextmanager
    def kept_fresh(self, stop: StopRequest) -> Iterator[None]:
        """Peers come and go during a long round too."""
        done = threading.Event()

        def refresh() -> None:
            while not done.wait(_REFRESH_SECONDS):
                if self._home.stop_file.exists():
                    self._home.stop_file.unlink(missing_ok=True)
                    stop.request()
                self._report_company()
                self.update()

        thread = threading.Thread(target=refresh, name="status", daemon=True)
        self.update()
        thread.start()
        ending = {"state": "stopped"}
        try:
            yield
        except Exception as error:
            ending = {"state": "failed", "detail": first_line(error)}
            raise
        finally:
            done.set()
            thread.join()
            self.update(0, **ending)

    def _snapshot(self) -> dict[str, Any]:
        fields = self._fields
        return fields | {
            "addresses": self._network.addresses,
            "peers": self._network.peers if fields["state"] in _ACTIVE else 0,
            "groups_received": fields["groups_received"] + self._network.received,
            "groups_given": fields["groups_given"] + self._network.given,
            "banned": self._network.banned,
            "rejected": dict(Counter(fields["rejected"]) + self._network.rejections()),
            "updated": round(time.time(), 3),
        }

    def _report_company(self) -> None:
        peers = self._network.peers
        if self._alone != (not peers) and (
            peers or time.monotonic() - self._started > _SECONDS_TO_FIND_PEERS
        ):
            self._alone = not peers
            if peers:
                log.info("In touch with %d peer%s.", peers, "s" * (peers > 1))
            else:
                doing = "trains alone, and keeps" if self._fields["role"] == "train" else "keeps"
                log.info("No peer is reachable. This node %s looking for peers.", doing)
