"""A node from start to finish: check, lock, connect, load, train, save."""

import importlib
import logging
import math
import re
import secrets
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from swarmnode.config.settings import Settings
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.endpoint import EndpointSampler
from swarmnode.machine import usable_cores
from swarmnode.model.source import locate
from swarmnode.node.resource_limits import ResourceLimits
from swarmnode.node.running import running, with_membership
from swarmnode.node.self_report import SelfReport
from swarmnode.node.setup import load_policy, resume_settings, usable_tasks
from swarmnode.node.status import StatusWriter, Watcher, read_status
from swarmnode.node.stopping import Stopped, StopRequest
from swarmnode.node.task_updates import TaskUpdates
from swarmnode.node.train_loop import TrainLoop
from swarmnode.node.training import Training
from swarmnode.storage.checkpoints import Checkpoint, Checkpoints
from swarmnode.storage.home import Home, Profile
from swarmnode.storage.trackers import require_trackers, tracking
from swarmnode.swarm.own_tasks import with_own_tasks
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import DEFAULT_SWARM, SwarmFiles

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy

log = logging.getLogger(__name__)

_ACTIVITIES = {
    "train": "Training.",
    "contribute": "Sampling and sharing.",
    "learn": "Learning from peers' groups.",
}
_SECONDS_TO_FILL_A_BATCH = 5.0


def run_node(
    settings: Settings, on_round: Watcher | None = None, on_status: Watcher | None = None
) -> dict[str, Any]:
    """Returns the last status. It is empty if a signal came before the node had one."""
    stop = StopRequest()
    with stop.handling_signals(), suppress(Stopped):
        _Run(settings, stop, on_round).start(on_status)
    home = Home(settings.home)
    return read_status(home) if home.status_file.exists() else {}


class _Run:
    _network: NetworkProcess
    _board: StatusWriter

    def __init__(self, settings: Settings, stop: StopRequest, on_round: Watcher | None) -> None:
        """Finds the user's mistakes before the network starts, or anything heavy is loaded."""
        self._stop, self._on_round, self._home = stop, on_round, Home(settings.home)
        settings, revision = resume_settings(with_membership(settings, DEFAULT_SWARM), self._home)
        settings, self._supplied = with_own_tasks(settings, self._home)
        self._settings = settings
        if manifest := SwarmFiles(self._home, str(settings.invite)).manifest():
            usable_tasks(manifest, settings, self._home.store)
        if settings.role == "learn" and not settings.external_groups:
            raise SwarmnodeError("--role learn trains only on peers' groups, so --external cannot be 0.")
        require_trackers(settings.log_to)
        self._source = locate(settings.model, revision) if settings.model and not settings.endpoint else None
        self._manners = ResourceLimits(settings, stop.check, self._on_pause)

    def start(self, on_status: Watcher | None) -> None:
        home, settings = self._home, self._settings
        with running(settings, settings.role, self._stop, on_status) as (self._network, self._board):
            checkpoint = Checkpoints(home.checkpoints).latest()
            if checkpoint and home.profile() is None:
                raise SwarmnodeError(
                    f"{home.profile_file} is missing, so the checkpoints' model is unknown. "
                    "Restore it, or use another --home."
                )
            self._board.update(
                model=self._source and self._source.name, round=checkpoint.round if checkpoint else 0
            )
            if not settings.guarded:
                log.warning(
                    "--recipe sapo turns the guards against poisoning off. Use it only among peers you trust."
                )
            following = TaskUpdates(settings, self._network, self._board, self._stop.check, self._supplied)
            if checkpoint and settings.rounds is not None and checkpoint.round >= settings.rounds:
                self._board.doing(
                    f"This node is at round {checkpoint.round} already. Raise --rounds to train on."
                )
            else:
                self._train(following, checkpoint)

    def _train(self, following: TaskUpdates, checkpoint: Checkpoint | None) -> None:
        settings, board = self._settings, self._board
        seed = settings.seed
        if seed is None:
            seed = checkpoint.seed if checkpoint else secrets.randbits(63)
        policy = self._endpoint() if settings.endpoint else self._model(following.tasks(), seed, checkpoint)
        report = SelfReport(board.get("solved"), board.get("learned_from"))

        def before_round() -> TaskSet:
            self._manners.hold()
            if settings.role == "learn":
                self._wait_for_groups()
            return following.tasks()

        def on_round(line: dict[str, Any]) -> None:
            self._network.announce(**report.after(line))
            history = {"solved": report.solved, "learned_from": report.learned_from}
            history["rollbacks"] = board.get("rollbacks") + ("rolled_back_to" in line)
            board.update(
                line["groups_external"], round=line["round"], reward_local=line["reward_local"], **history
            )
            track(line)
            if self._on_round:
                self._on_round(line)

        def clock() -> float:
            return time.perf_counter() - self._manners.paused_seconds

        student = TrainLoop(policy, settings, seed, clock)
        training = Training(student, self._home, policy.save, self._network, before_round, on_round)
        policy.check_for_stop, self._stop.deferred = self._manners.hold, True
        with tracking(settings.log_to, self._home, board.get("name")) as track, suppress(Stopped):
            board.update(state="running", detail=_ACTIVITIES[settings.role])
            training.run(checkpoint)
        board.doing(f"Stopped after round {student.round}. The same command resumes from there.")

    def _model(self, tasks: TaskSet, seed: int, checkpoint: Checkpoint | None) -> "ModelPolicy":
        with self._stop.postponed():  # an exception in the middle of torch's import can abort the process
            importlib.import_module("swarmnode.trainer.policy")
        source, policy = load_policy(
            self._source, self._settings, tasks.manifest, seed, self._board.doing, tasks.longest_question()
        )
        if checkpoint:
            policy.load(checkpoint.folder)
            log.info("Resuming after round %d.", checkpoint.round)
        self._remember(source.name, source.revision)
        # A folder's path would tell the swarm the user's name.
        public, device = source.name[:128] if source.revision else "local model", policy.plan.device
        hardware = f"cpu-{usable_cores()}" if device == "cpu" else device
        self._network.announce(model=public, device=device, hardware=hardware)
        return policy

    def _endpoint(self) -> EndpointSampler:
        settings = self._settings
        policy = EndpointSampler(str(settings.endpoint), settings.model, settings.endpoint_key)
        self._remember(policy.model, None)
        is_hub_name = re.fullmatch(r"\w[\w.:-]{0,60}(/[\w.:-]{1,60})?", policy.model, re.ASCII)
        self._network.announce(model=policy.model if is_hub_name else "local model", hardware="server")
        return policy

    def _remember(self, model: str, revision: str | None) -> None:
        settings = self._settings
        self._board.update(model=model)
        self._home.save_profile(
            Profile(
                model=model,
                revision=revision,
                tuning=settings.tuning,
                lora_rank=settings.lora_rank,
                invite=str(settings.invite),
                tasks=list(settings.tasks),
                max_new_tokens=settings.max_new_tokens,
                endpoint=settings.endpoint,
            )
        )

    def _wait_for_groups(self) -> None:
        deadline = math.inf
        while self._network.at_hand < self._settings.external_groups and time.monotonic() < deadline:
            if self._network.at_hand:
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_FILL_A_BATCH)
            self._manners.hold()
            time.sleep(0.1)

    def _on_pause(self, reason: str | None) -> None:
        self._network.announce(paused=bool(reason))
        detail = reason or _ACTIVITIES[self._settings.role]
        log.info("%s", detail)
        self._board.update(state="paused" if reason else "running", detail=detail)
