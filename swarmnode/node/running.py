"""What every running node has, whatever its role: a locked home, a log, a network and a status."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.node.status import StatusWriter, Watcher, carried_over
from swarmnode.node.stopping import StopRequest
from swarmnode.protocol.address import is_relayed
from swarmnode.protocol.names import nickname
from swarmnode.storage.home import Home, Membership
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

LOG_BYTES, OLDER_LOGS = 2 * 2**20, 2


def with_membership(settings: Settings, default_swarm: str | None) -> Settings:
    """What was not given comes from the home."""
    known = Home(settings.home).membership() or Membership(default_swarm or "")
    remembered = {
        "invite": known.invite or None,
        "listen": tuple(known.listen),
        "announce": tuple(known.announce),
    }
    return settings.model_copy(
        update={key: getattr(settings, key) or value for key, value in remembered.items()}
    )


@contextmanager
def running(
    settings: Settings, role: str, stop: StopRequest, watcher: Watcher | None
) -> Iterator[tuple[NetworkProcess, StatusWriter]]:
    home = Home(settings.home)
    files = SwarmFiles(home, str(settings.invite))
    with home.locked(), _logging_to(home.log_file):
        for order in (home.pause_file, home.stop_file):
            order.unlink(missing_ok=True)
        peer_id, known = home.identity().peer_id, home.membership() or Membership("")
        if known.invite != settings.invite:
            files.save_invite()
            home.save_membership(Membership(str(settings.invite), known.listen, known.announce))
        earlier = carried_over(home)
        own = [address for address in files.invite.addresses if address.endswith(peer_id)]
        fields = earlier | {
            "peer_id": peer_id,
            "name": settings.name or nickname(peer_id),
            "role": role,
            "model": None,
            "swarm": None,
            "round": 0,
            "rounds": settings.rounds,
        }
        with NetworkProcess(settings, role, earlier["addresses"] or own) as network:
            board = StatusWriter(home, network, fields, watcher)
            with board.kept_fresh(stop):
                log.info("Node %s (%s), in %s. Others can join it with:", fields["name"], peer_id, home.path)
                for address in network.addresses:
                    if not is_relayed(address):
                        log.info("  --peer %s", address)
                yield network, board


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
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, a traceback for every line would bury the one message that explains it."""
