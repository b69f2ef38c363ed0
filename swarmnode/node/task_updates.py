"""The swarm's tasks as they stand. The organiser's changes take effect between rounds."""

import logging
from collections.abc import Callable, Sequence

from swarmnode.config.settings import Settings
from swarmnode.data.rows import BeingFetched
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.node.setup import usable_tasks
from swarmnode.node.status import StatusWriter
from swarmnode.protocol.manifest import Manifest, TaskEntry
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)


class TaskUpdates:
    def __init__(
        self,
        settings: Settings,
        network: NetworkProcess,
        board: StatusWriter,
        check_for_stop: Callable[[], None],
        supplied: Sequence[TaskEntry] = (),
    ) -> None:
        """Returns once there is something to train on. `supplied` are tasks that the user expects here."""
        self._settings, self._changed, self._board = settings, network.manifest_changed, board
        home = Home(settings.home)
        self._files, self._store = SwarmFiles(home, str(settings.invite)), home.store
        while True:
            self._changed.clear()
            if (manifest := self._files.manifest()) is None:
                board.doing(
                    "Waiting for a member to send the manifest. If none does, `swarmnode doctor` says why."
                )
            else:
                _require_in(manifest, supplied)
                if (tasks := usable_tasks(manifest, settings, self._store)).drawn:
                    break
                size = sum(entry.file.size for entry in manifest.tasks if entry.file)
                board.doing(f"Fetching the swarm's task files, {size / 1e6:.1f} MB, from its members.")
            while not self._changed.wait(0.25):
                check_for_stop()
        self._take_up(tasks)

    def tasks(self) -> TaskSet:
        """New rules never stop a node: if they leave it nothing, it trains on as it was."""
        if self._changed.is_set():
            self._changed.clear()
            manifest = self._files.manifest() or self._tasks.manifest
            try:
                tasks = usable_tasks(manifest, self._settings, self._store)
            except SwarmnodeError as error:
                log.warning("The swarm's rules have changed. %s Training goes on.", error)
                tasks = TaskSet(manifest, (), self._store)
            if tasks.drawn:
                self._take_up(tasks)
        return self._tasks

    def _take_up(self, tasks: TaskSet) -> None:
        self._tasks = tasks
        self._board.update(swarm=tasks.manifest.name)
        log.info("Swarm %s: %s.", tasks.manifest.name, ", ".join(entry.id for entry in tasks.drawn))
        for name, advice in tasks.missing.items():
            log.log(
                logging.INFO if isinstance(advice, BeingFetched) else logging.WARNING,
                "Not training on %s: %s.",
                name,
                advice,
            )


def _require_in(manifest: Manifest, supplied: Sequence[TaskEntry]) -> None:
    for entry in supplied:
        if not any(one.file == entry.file and (one.file or one.id == entry.id) for one in manifest.tasks):
            raise SwarmnodeError(
                f"The swarm {manifest.name} does not have this {entry.id}. Its organiser can add it with "
                "`swarmnode update --tasks`, or `swarmnode join starter --tasks` trains on it apart."
            )
