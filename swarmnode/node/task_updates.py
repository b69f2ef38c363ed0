"""Keeps a node's tasks in step with the swarm's manifest. Changes take effect between rounds."""

import logging
from collections.abc import Callable

from swarmnode.config.settings import Settings
from swarmnode.data.rows import BeingFetched
from swarmnode.envs.taskset import TaskSet, usable_tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.node.lifecycle.status import StatusWriter
from swarmnode.node.startup.inputs import differences
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.files import Damaged
from swarmnode.storage.home import Home
from swarmnode.storage.trained_questions import TrainedQuestions
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.process.messages import MUST_UPGRADE
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)


class TaskUpdates:
    def __init__(
        self,
        settings: Settings,
        network: NetworkProcess,
        writer: StatusWriter,
        check_for_stop: Callable[[], None],
        supplied: Callable[[Manifest], None] = lambda _: None,
    ) -> None:
        """Waits until there is a task to train on.

        `supplied` checks the user's own files against the manifest.
        """
        self._settings, self._changed, self._writer = settings, network.manifest_changed, writer
        home = Home(settings.home)
        self._files, self._store = SwarmFiles(home, str(settings.invite)), home.store
        self.trained_on, told = TrainedQuestions(home.path), None
        while True:
            self._changed.clear()
            if (manifest := self._files.manifest()) is None:
                is_damaged = self._files.stored_manifest() is not None
                has_trained_here = (profile := home.profile()) and profile.invite == settings.invite
                if (is_damaged or has_trained_here) and not (
                    writer.status.expects_peers or self._files.invite.addresses
                ):
                    raise Damaged(
                        f"The swarm's manifest in {home.swarm_folder(self._files.invite.swarm)} is damaged "
                        "or missing, and no member is known that could send it.",
                        "Give the --tasks and flags that made this swarm, or a member's address as --peer.",
                    )
                writer.doing(
                    ("The stored manifest is damaged. " if is_damaged else "")
                    + "Waiting for a member to send the manifest. If none does, "
                    f"{home.command('doctor')} says why."
                )
            else:
                supplied(manifest)
                if (tasks := self._usable(manifest)).drawn:
                    break
                size = sum(file.size for entry in manifest.tasks for file in entry.files)
                if size != told:
                    told = size
                    megabytes = max(size / 1e6, 0.1)
                    writer.doing(f"Fetching the swarm's task files, {megabytes:.1f} MB, from its members.")
            while not self._changed.wait(0.25):
                check_for_stop()
                if network.must_upgrade:
                    raise SwarmnodeError(MUST_UPGRADE)
        self._adopt(tasks)

    def tasks(self) -> TaskSet:
        """The current tasks. If new rules leave this node no usable task, it keeps its previous tasks."""
        if self._changed.is_set():
            self._changed.clear()
            manifest = self._files.manifest() or self.present.manifest
            try:
                tasks = self._usable(manifest)
            except SwarmnodeError as error:
                log.warning("The swarm's rules have changed. %s Training goes on.", error)
                tasks = TaskSet(manifest, (), self._store)
            if tasks.drawn:
                if changes := differences(self.present.manifest, manifest):
                    log.info("The organiser has changed %s.", ", ".join(changes))
                self._adopt(tasks)
        return self.present

    def _usable(self, manifest: Manifest) -> TaskSet:
        return usable_tasks(manifest, self._settings.tasks, self._settings.group_size, self._store)

    def _adopt(self, tasks: TaskSet) -> None:
        self.present, tasks.trained_on = tasks, self.trained_on
        with self._writer.editing() as status:
            status.swarm = tasks.manifest.name
        names = ", ".join(entry.id for entry in tasks.drawn)
        if self._files.is_unlisted:
            log.info("Tasks: %s. Only nodes with the same tasks can train with this one.", names)
        else:
            log.info("Tasks of the swarm %s: %s.", tasks.manifest.name, names)
        for entry in tasks.unjudged:
            log.warning(
                "On %s, this node only learns from the swarm's judges. --judge URL lets it sample.", entry.id
            )
        for name, reason in tasks.missing.items():
            level = logging.INFO if isinstance(reason, BeingFetched) else logging.WARNING
            log.log(level, "Not training on %s: %s.", name, reason)
