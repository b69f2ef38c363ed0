"""Runs members that have no model: a seed, which others meet through, and an observer, which only listens."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.node.lifecycle.running import running
from swarmnode.node.lifecycle.status import StatusWriter
from swarmnode.node.lifecycle.stopping import Stopped, StopRequest
from swarmnode.node.startup.disk_limit import require_room
from swarmnode.node.startup.remembered import SavedFlags
from swarmnode.node.startup.resume import with_membership
from swarmnode.node.startup.team_choice import may_hold_weights
from swarmnode.node.teamwork import Teamwork
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.home import Home
from swarmnode.swarm.adapters.publisher import has_adapter
from swarmnode.swarm.organising.consent import allow_code_and_judge
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)


def run_seed(settings: Settings, saved_flags: SavedFlags | None = None) -> None:
    if saved_flags:
        saved_flags.log_recalled()
    settings, stop = with_membership(settings, None), StopRequest()
    if not settings.invite:
        raise SwarmnodeError(
            f"{settings.home} is in no swarm. Give an invite, or run `swarmnode create` there first."
        )
    allow_code_and_judge(settings, home := Home(settings.home), settings.tasks)
    unless_given = {"archive": True, "relay_service": settings.host == "daemon"}
    settings = settings.model_copy(
        update={name: value for name, value in unless_given.items() if name not in settings.model_fields_set}
    )
    require_room(home, settings, str(settings.invite), "seed")
    if settings.publish and not has_adapter(home):
        raise SwarmnodeError(f"{home.path} has no adapter to publish. Leave --publish out.")
    with (
        stop.handling_signals(),
        suppress(Stopped),
        running(settings, "seed", stop, named_tasks=settings.tasks) as (network, writer),
    ):
        stop.deferred = True
        writer.status.state = "running"
        if saved_flags:
            saved_flags.save(settings)
        writer.doing(f"Seeding. {home.command('invite')} prints an invite.")
        team = None
        with ExitStack() as stack, suppress(Stopped):
            while True:
                manifest = _new_manifest(settings, network, writer)
                if manifest and not team and may_hold_weights(settings, manifest):
                    team = stack.enter_context(Teamwork(settings, network, writer))
                    team.process.begin(None)
                    log.info("This seed keeps the team's model. %s writes it.", home.command("export FOLDER"))
                stop.check()
                time.sleep(0.25)
        writer.doing("Stopped.")


@contextmanager
def observing(settings: Settings) -> Iterator[Path]:
    """Runs an observer and yields its home, which is temporary unless the user gave an unused one."""
    with ExitStack() as stack:
        if "home" not in settings.model_fields_set or _belongs_to_a_member(Home(settings.home)):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="swarmnode-observer-"))
            settings = settings.model_copy(update={"home": Path(folder)})
        _, writer = stack.enter_context(running(settings, "observe", StopRequest()))
        with writer.editing() as status:
            status.state, status.detail = "running", "Watching the swarm."
        yield settings.home


def _belongs_to_a_member(home: Home) -> bool:
    return bool(home.membership()) and home.last_status().role != "observe"


def _new_manifest(settings: Settings, network: NetworkProcess, writer: StatusWriter) -> Manifest | None:
    """The manifest, if it has changed since the last call. Its name is put into the status."""
    if network.manifest_changed.is_set() or not writer.status.swarm:
        network.manifest_changed.clear()
        if manifest := SwarmFiles(Home(settings.home), str(settings.invite)).manifest():
            with writer.editing() as status:
                status.swarm = manifest.name
            return manifest
    return None
