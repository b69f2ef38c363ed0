"""A node from start to finish: check, lock, connect, load, train, save."""

import importlib
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from swarmnode.config import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.node.checkpoints import Checkpoint, Checkpoints
from swarmnode.node.home import Home, Profile
from swarmnode.node.network import Network
from swarmnode.node.setup import load_policy, resume_settings, usable_tasks
from swarmnode.node.status import StatusBoard, Watcher, carried_over, read_status
from swarmnode.node.stopping import Stopped, StopRequest
from swarmnode.node.student import Student
from swarmnode.node.swarm_files import DEFAULT_SWARM, SwarmFiles
from swarmnode.node.training import Training
from swarmnode.policy.source import ModelSource, locate
from swarmnode.protocol.manifest import Manifest
from swarmnode.tasks.taskset import TaskSet

log = logging.getLogger(__name__)

_LOG_BYTES, _OLDER_LOGS = 4 * 2**20, 2


def run_node(
    settings: Settings, on_round: Watcher | None = None, on_status: Watcher | None = None
) -> dict[str, Any]:
    """Returns the last status. It is empty if a signal came before the node had one."""
    stop = StopRequest()
    with stop.handling_signals(), suppress(Stopped):
        _Run(settings, stop, on_round, on_status).start()
    home = Home(settings.home)
    return read_status(home) if home.status_file.exists() else {}


class _Run:
    def __init__(
        self, settings: Settings, stop: StopRequest, on_round: Watcher | None, on_status: Watcher | None
    ) -> None:
        """Finds the user's mistakes before anything is written, or anything heavy is loaded."""
        self._stop, self._on_round, self._on_status = stop, on_round, on_status
        self._home = Home(settings.home)
        self._settings, revision = resume_settings(settings, self._home)
        self._invite = self._settings.invite or DEFAULT_SWARM
        self._files = SwarmFiles(self._home, self._invite)
        if manifest := self._files.manifest():
            usable_tasks(manifest, self._settings)
        self._source = locate(self._settings.model, revision) if self._settings.model else None

    def start(self) -> None:
        home = self._home
        with home.locked(), _logging_to(home.log_file):
            peer_id = home.identity().peer_id
            checkpoint = Checkpoints(home.checkpoints).latest()
            if checkpoint and home.profile() is None:
                raise SwarmnodeError(
                    f"{home.profile_file} is missing, so the checkpoints' model is unknown. "
                    "Restore it, or use another --home."
                )
            earlier = carried_over(home)
            fields = earlier | {
                "peer_id": peer_id,
                "model": self._source and self._source.name,
                "swarm": None,
                "round": checkpoint.round if checkpoint else 0,
                "rounds": self._settings.rounds,
            }
            with Network(self._settings, self._invite, earlier["addresses"]) as network:
                board = StatusBoard(home, network, fields, self._on_status)
                with board.kept_fresh():
                    log.info("Node %s, in %s. Others can join it with:", peer_id, home.path)
                    for address in network.addresses:
                        log.info("  --peer %s", address)
                    self._train(network, board, checkpoint)

    def _train(self, network: Network, board: StatusBoard, checkpoint: Checkpoint | None) -> None:
        settings = self._settings
        manifest = self._wait_for_manifest(network, board)
        board.update(swarm=manifest.name)
        if checkpoint and settings.rounds is not None and checkpoint.round >= settings.rounds:
            board.doing(f"This node is at round {checkpoint.round} already. Raise --rounds to train on.")
            return
        current_tasks = self._task_follower(network, manifest)
        seed = settings.seed
        if seed is None:
            seed = checkpoint.seed if checkpoint else secrets.randbits(63)
        with self._stop.postponed():  # an exception in the middle of torch's import can abort the process
            importlib.import_module("swarmnode.policy.model_policy")
        longest = current_tasks().longest_question()
        source, policy = load_policy(self._source, settings, manifest, seed, board.doing, longest)
        if checkpoint:
            policy.load(checkpoint.folder)
            log.info("Resuming after round %d.", checkpoint.round)
        self._remember(source)
        described = {"model": _public_name(source), "device": policy.plan.device}

        def on_round(line: dict[str, Any]) -> None:
            reward = line["reward_local"]
            board.update(line["groups_external"], round=line["round"], reward_local=reward)
            network.announce(**described, round=line["round"], reward=reward, round_seconds=line["seconds"])
            if self._on_round:
                self._on_round(line)

        first = checkpoint.round if checkpoint else 0
        training = Training(
            Student(policy, settings, seed, first), self._home, policy.save, network, current_tasks, on_round
        )
        policy.check_for_stop, self._stop.deferred = self._stop.check, True
        board.update(state="running", model=source.name, detail="Training.")
        with suppress(Stopped):
            training.run()
        board.doing(f"Stopped after round {training.round}. The same command resumes from there.")

    def _wait_for_manifest(self, network: Network, board: StatusBoard) -> Manifest:
        while (manifest := self._files.manifest()) is None:
            board.doing(
                "Waiting for a member to send the swarm's manifest. If none does, ask for a new invite."
            )
            network.manifest_changed.wait(30)
        return manifest

    def _task_follower(self, network: Network, first: Manifest) -> Callable[[], TaskSet]:
        """The organiser's changes take effect between rounds."""

        @lru_cache(maxsize=1)
        def load() -> TaskSet:
            tasks = usable_tasks(self._files.manifest() or first, self._settings)
            log.info("Swarm %s: %s.", tasks.manifest.name, ", ".join(entry.id for entry in tasks.drawn))
            if tasks.missing:
                log.warning(
                    "This release lacks %s. Upgrade swarmnode to train on them.", ", ".join(tasks.missing)
                )
            return tasks

        def current() -> TaskSet:
            if network.manifest_changed.is_set():
                network.manifest_changed.clear()
                load.cache_clear()
            return load()

        current()
        return current

    def _remember(self, source: ModelSource) -> None:
        settings = self._settings
        self._home.save_profile(
            Profile(
                model=source.name,
                revision=source.revision,
                tuning=settings.tuning,
                lora_rank=settings.lora_rank,
                invite=self._invite,
                tasks=list(settings.tasks),
                max_new_tokens=settings.max_new_tokens,
            )
        )


def _public_name(source: ModelSource) -> str:
    """A folder's path would tell the swarm the user's name."""
    return source.name[:128] if source.revision else "local model"


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    logger = logging.getLogger("swarmnode")
    handler = RotatingFileHandler(path, maxBytes=_LOG_BYTES, backupCount=_OLDER_LOGS, encoding="utf-8")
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
        handler.close()
