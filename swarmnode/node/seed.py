"""Members without a model: a seed, which others meet at, and an observer, which only listens."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.node.running import running, with_membership
from swarmnode.node.status import StatusWriter
from swarmnode.node.stopping import Stopped, StopRequest
from swarmnode.storage.files import read_record
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles


def run_seed(settings: Settings) -> None:
    settings, stop = with_membership(settings, None), StopRequest()
    if not settings.invite:
        raise SwarmnodeError(
            f"{settings.home} is in no swarm. Give an invite, or run `swarmnode create` there first."
        )
    with (
        stop.handling_signals(),
        suppress(Stopped),
        running(settings, "seed", stop, None) as (network, board),
    ):
        stop.deferred = True
        board.update(state="running")
        board.doing(f"Seeding. `swarmnode invite --home {settings.home}` prints an invite.")
        with suppress(Stopped):
            while True:
                _show_swarm(settings, network, board)
                stop.check()
                time.sleep(0.25)
        board.doing("Stopped.")


@contextmanager
def observing(settings: Settings) -> Iterator[Path]:
    """Yields the home where the swarm's records gather: a temporary one, unless a spare one was given."""
    with ExitStack() as stack:
        if "home" not in settings.model_fields_set or _is_a_members(Home(settings.home)):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="swarmnode-observer-"))
            settings = settings.model_copy(update={"home": Path(folder)})
        _, board = stack.enter_context(running(settings, "observe", StopRequest(), None))
        board.update(state="running", detail="Watching the swarm.")
        yield settings.home


def _is_a_members(home: Home) -> bool:
    return bool(home.membership()) and (read_record(home.status_file) or {}).get("role") != "observe"


def _show_swarm(settings: Settings, network: NetworkProcess, board: StatusWriter) -> None:
    if network.manifest_changed.is_set() or not board.get("swarm"):
        network.manifest_changed.clear()
        if manifest := SwarmFiles(Home(settings.home), str(settings.invite)).manifest():
            board.update(swarm=manifest.name)
