"""The swarm's tasks as they stand. The organiser's changes take effect between rounds."""

import logging
from collections.abc import Callable

from swarmnode.config import Settings
from swarmnode.node.network import Network
from swarmnode.node.setup import usable_tasks
from swarmnode.node.status import StatusBoard
from swarmnode.node.swarm_files import SwarmFiles
from swarmnode.protocol.manifest import Manifest
from swarmnode.tasks.taskset import TaskSet

log = logging.getLogger(__name__)


class Following:
    def __init__(
        self,
        settings: Settings,
        files: SwarmFiles,
        network: Network,
        board: StatusBoard,
        check: Callable[[], None],
    ) -> None:
        self._settings, self._files, self._network, self._board = settings, files, network, board
        self._check_for_stop = check
        self._tasks: TaskSet | None = None

    def tasks(self) -> TaskSet:
        if self._tasks is None or self._network.manifest_changed.is_set():
            self._tasks = self._load()
        return self._tasks

    def _load(self) -> TaskSet:
        manifest = self._wait_for_manifest()
        self._board.update(swarm=manifest.name)
        tasks = usable_tasks(manifest, self._settings)
        log.info("Swarm %s: %s.", manifest.name, ", ".join(entry.id for entry in tasks.drawn))
        if tasks.missing:
            log.warning(
                "This release lacks %s. Upgrade swarmnode to train on them.", ", ".join(tasks.missing)
            )
        return tasks

    def _wait_for_manifest(self) -> Manifest:
        self._network.manifest_changed.clear()
        if (manifest := self._files.manifest()) is None:
            self._board.doing(
                "Waiting for a member to send the manifest. If none does, `swarmnode doctor` says why."
            )
        while manifest is None:
            self._check_for_stop()
            if self._network.manifest_changed.wait(0.25):
                self._network.manifest_changed.clear()
                manifest = self._files.manifest()
        return manifest
