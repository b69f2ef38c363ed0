"""Connects a command to the swarm: through the home's running node, or a network process of its own."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from swarmnode.config.models import NetworkSettings
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Membership
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import NO_INTAKE

log = logging.getLogger(__name__)

_SECONDS_TO_FIND_PEERS, _SECONDS_TO_LISTEN = 15.0, 6.0


@contextmanager
def visiting(settings: NetworkSettings) -> Iterator[None]:
    """Connects with the home's key during the block, without publishing a status record."""
    home = Home(settings.home)
    if not settings.invite:
        raise SwarmnodeError(f"{home.path} is in no swarm.", "Check --home, or give the swarm's INVITE.")
    files, known = SwarmFiles(home, settings.invite), home.membership()
    if known and SwarmFiles(home, known.invite).invite.swarm != files.invite.swarm:
        raise SwarmnodeError(f"{home.path} is in another swarm.", "Give this invite its own --home.")
    if known and home.is_running():
        yield
        return
    with home.locked():
        home.identity()
        if not known:
            files.save_invite()
            home.save_membership(Membership(settings.invite))
        with NetworkProcess(settings, "visit", True, NO_INTAKE, home.last_status().addresses) as network:
            log.info("Looking for the swarm's members.")
            deadline = time.monotonic() + _SECONDS_TO_FIND_PEERS
            while not network.peers and time.monotonic() < deadline:
                time.sleep(0.1)
            if network.peers:
                time.sleep(_SECONDS_TO_LISTEN)
            else:
                log.warning("No member answers, so only what this home has stored is used.")
            yield
