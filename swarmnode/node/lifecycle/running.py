"""Sets up what every node needs, whatever its role: a locked home, a log, a network and a status."""

import io
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.envs.rewards.judge import chosen_judge
from swarmnode.inference.scripted import SCRIPTED
from swarmnode.node.lifecycle.restarting import unsaved_flags
from swarmnode.node.lifecycle.status import StatusWriter, Watcher
from swarmnode.node.lifecycle.stopping import StopRequest
from swarmnode.progress import working
from swarmnode.protocol.address import is_relayed
from swarmnode.protocol.names import nickname
from swarmnode.storage.files import open_private, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.summary import COUNTS
from swarmnode.storage.records import NodeStatus
from swarmnode.storage.refusals import forget_refusal, noting_refusal
from swarmnode.storage.saved_config import Membership
from swarmnode.swarm.member import ONE_KEY_EACH
from swarmnode.swarm.organising.consent import forget_earlier_code_and_judge
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.reachability import stays_on_this_machine
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import NO_INTAKE, Intake

log = logging.getLogger(__name__)

_CARRIED_OVER = {
    *COUNTS,
    "round",
    "rounds_undone",
    "rejected",
    "solved",
    "learned_from",
    "groups_given",
    "groups_received",
    "demonstrations_received",
}
LOG_BYTES, OLDER_LOGS = 2 * 2**20, 2


@contextmanager
def running(
    settings: Settings,
    role: str,
    stop: StopRequest,
    watcher: Watcher | None = None,
    intake: Intake = NO_INTAKE,
    named_tasks: Sequence[str] = (),
    teaches: bool = False,
) -> Iterator[tuple[NetworkProcess, StatusWriter]]:
    """Yields the network and the status writer. `named_tasks` is --tasks as the user typed it."""
    home = Home(settings.home)
    files = SwarmFiles(home, str(settings.invite))
    with home.locked(), _logging_to(home.log_file):
        for request in (home.pause_file, home.stop_file):
            request.unlink(missing_ok=True)
        earlier = home.last_status()
        _reset_stale_status(home, earlier)
        peer_id, known = home.identity().peer_id, home.membership() or Membership("")
        if known.invite and SwarmFiles(home, known.invite).invite.swarm != files.invite.swarm:
            forget_earlier_code_and_judge(settings, home, named_tasks, files.is_unlisted)
        if not settings.judge and (judge := chosen_judge(home.store)):
            forget = home.command("settings --forget judge")
            log.info(
                "As before, the judge at %s scores this swarm's rubrics. %s ends that.", judge.url, forget
            )
        if known.invite != settings.invite:
            files.save_invite()
            home.save_membership(Membership(str(settings.invite), known.listen, known.announce))
        for address in settings.peer:
            if address.endswith(peer_id):
                log.warning(
                    "--peer %s has this node's own key, so it is not called. %s", address, ONE_KEY_EACH
                )
        name = settings.name or nickname(peer_id)
        if earlier.is_teacher:  # a teacher has no checkpoints, so none of its rounds can be undone
            earlier.round = earlier.rounds_undone = 0
        command = "teach" if teaches else "seed" if role == "seed" else "join"
        status = NodeStatus(
            peer_id=peer_id,
            name=name,
            role=role,
            model=SCRIPTED if teaches else None,
            rounds=settings.rounds,
            eval_every=settings.eval_every,
            unsaved_flags=unsaved_flags(settings, home, command),
            expects_peers=any(not one.endswith(peer_id) for one in (*settings.peer, *files.invite.addresses))
            or bool(files.member_state().contacts),
            **earlier.model_dump(include=_CARRIED_OVER),
        )
        addresses = earlier.addresses or [one for one in files.invite.addresses if one.endswith(peer_id)]
        network = NetworkProcess(settings, role, settings.guarded, intake, addresses)
        writer = StatusWriter(home, network, status, watcher)
        with ExitStack() as stack:
            with noting_refusal(home.path), working("Starting the network"):
                stack.enter_context(network)
            forget_refusal(home.path)
            with writer.kept_fresh(stop):
                log.info("Node %s (%s), in %s. Others can join it with:", name, peer_id, home.path)
                for address in network.addresses:
                    if not is_relayed(address):
                        log.info("  --peer %s", address)
                if stays_on_this_machine(settings, role):
                    log.info("Only this machine can reach it. For others, add --listen /ip4/0.0.0.0/tcp/0.")
                yield network, writer


def _reset_stale_status(home: Home, earlier: NodeStatus) -> None:
    """Marks a killed node's status as stopped. Once we hold the lock, it would look like a running node's."""
    if earlier.is_active:
        now = {"state": "starting", "detail": "", "trouble": "", "peers": 0, "paused_by": None}
        with suppress(OSError):
            write_record(home.status_file, earlier.as_json() | now | {"updated": time.time()}, durable=False)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    logger = logging.getLogger("swarmnode")
    handler = _QuietFile(path, maxBytes=LOG_BYTES, backupCount=OLDER_LOGS, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    except Exception:
        log.debug("The node failed", exc_info=True)
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        with suppress(OSError):
            handler.close()


class _QuietFile(RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=open_private)

    def handleError(self, record: logging.LogRecord) -> None:
        """Ignores failures to write the log. On a full disk, their tracebacks would bury the real message."""
