"""A node from start to finish: check, lock, connect, load, train, save."""

import logging
import math
import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from swarmnode.algorithm.ability import Ability
from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.python.worker import stoppable_calls
from swarmnode.envs.rewards.judge import stoppable_judge
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet, usable_tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import loading_pytorch, usable_cores
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.node.lifecycle.resource_limits import Pause, ResourceLimits
from swarmnode.node.lifecycle.running import running
from swarmnode.node.lifecycle.status import StatusWriter, Watcher
from swarmnode.node.lifecycle.stopping import Stopped, StopRequest
from swarmnode.node.lookahead import Lookahead
from swarmnode.node.run_end import RunEnd
from swarmnode.node.run_report import report_result, suggest_next_steps
from swarmnode.node.sampling_credit import SamplingCredit
from swarmnode.node.signal_watch import SignalWatch
from swarmnode.node.startup.disk_limit import require_room
from swarmnode.node.startup.inputs import warn_of_other_inputs
from swarmnode.node.startup.remembered import SavedFlags
from swarmnode.node.startup.resume import last_swarm, resume_settings, with_membership
from swarmnode.node.startup.starting_adapter import StartingAdapter, keep_starting_adapter
from swarmnode.node.startup.team_choice import team_settings
from swarmnode.node.task_updates import TaskUpdates
from swarmnode.node.teamwork import Teamwork
from swarmnode.node.train_loop import TrainLoop
from swarmnode.node.training import Training
from swarmnode.progress import working
from swarmnode.protocol.envelope import ROLLOUT_KINDS
from swarmnode.storage.checkpoints import WEIGHTS, Checkpoint, Checkpoints
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.trackers import require_trackers, tracking
from swarmnode.storage.records import RoundMetrics
from swarmnode.storage.refusals import noting_refusal
from swarmnode.storage.saved_config import Profile
from swarmnode.swarm.organising.own_tasks import still_offered, with_own_tasks
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import DEFAULT_SWARM, SwarmFiles
from swarmnode.types import Sampler, Trainer

log = logging.getLogger(__name__)

_ACTIVITIES = {
    "train": "Training.",
    "contribute": "Sampling and sharing.",
    "learn": "Learning from peers' groups.",
}
_SECONDS_TO_FILL_A_BATCH = 5.0
_SECONDS_BEFORE_SAYING_IDLE = 15.0


def run_node(
    settings: Settings,
    on_round: Callable[[RoundMetrics], None],
    on_status: Watcher | None = None,
    saved_flags: SavedFlags | None = None,
    started: float | None = None,
) -> None:
    """Runs a node. --minutes counts from `started`, a time on the monotonic clock, or else from now."""
    stop, started = StopRequest(), started or time.monotonic()
    with stop.handling_signals(), suppress(Stopped):
        with noting_refusal(settings.home):
            node = _Node(settings, stop, on_round, saved_flags)
        node.start(on_status, started)


class _Node:
    _network: NetworkProcess
    _writer: StatusWriter
    _lookahead: Lookahead | None = None
    _team: Teamwork | None = None

    def __init__(
        self,
        settings: Settings,
        stop: StopRequest,
        on_round: Callable[[RoundMetrics], None],
        saved_flags: SavedFlags | None,
    ) -> None:
        """Checks the user's settings, before the network starts or anything heavy is loaded."""
        self._stop, self._on_round, self._home = stop, on_round, Home(settings.home)
        self._saved_flags, self._devices = saved_flags, ExitStack()
        self._names_endpoint = bool(settings.endpoint)
        settings, revision = resume_settings(with_membership(settings, DEFAULT_SWARM), self._home)
        self._start = StartingAdapter(settings, self._home)
        settings, revision = self._start.adjust(settings, revision)
        settings = self._settings = self._in_its_swarm(settings)
        # A recipe may import torch, and an exception then can abort the process.
        with working("Loading the recipe"), stop.postponed():
            self._recipe = LoadedRecipe(settings)
        require_room(self._home, settings, str(settings.invite), settings.role)
        if manifest := SwarmFiles(self._home, str(settings.invite)).manifest():
            usable_tasks(manifest, settings.tasks, settings.group_size, self._home.store)
        intake = self._recipe.intake
        if settings.role == "learn" and not (intake.groups or intake.demonstrations):
            raise SwarmnodeError("--role learn trains only on peers' groups, so --external cannot be 0.")
        if settings.publish and (settings.tuning != "lora" or settings.role == "contribute"):
            raise SwarmnodeError("--publish needs a node that trains an adapter, with --tuning lora.")
        require_trackers(settings.log_to)
        self._source = locate(settings.model, revision) if settings.model and not settings.endpoint else None
        self._limits = ResourceLimits(settings, self._home.pause_file, stop.check, self._on_pause)

    def _in_its_swarm(self, settings: Settings) -> Settings:
        """Decides which swarm the tasks belong to, and which saved flags apply to that swarm."""
        home, saved_flags, self._named_tasks = self._home, self._saved_flags, settings.tasks
        if (
            saved_flags
            and "tasks" in saved_flags.recalled
            and (manifest := SwarmFiles(home, str(settings.invite)).manifest())
        ):
            settings = settings.model_copy(update={"tasks": still_offered(settings.tasks, manifest)})
            saved_flags.recalled["tasks"] = list(settings.tasks)
        if saved_flags:
            settings = saved_flags.with_file_flags(settings)
        settings, self._supplied = with_own_tasks(settings, home)
        self._has_moved = last_swarm(home) not in (None, SwarmFiles(home, str(settings.invite)).invite.swarm)
        if self._has_moved and settings.endpoint and not self._names_endpoint:
            raise SwarmnodeError(
                f"{home.path} was given the server {settings.endpoint} for another swarm.",
                "To spend on this one too, give --role contribute and --endpoint again.",
            )
        if saved_flags:
            settings = saved_flags.drop_if_swarm_changed(settings)
            saved_flags.log_recalled()
        return settings

    def start(self, on_status: Watcher | None, started: float) -> None:
        home, settings, intake = self._home, self._settings, self._recipe.intake
        self._end = RunEnd(settings, started, SwarmFiles(home, str(settings.invite)).is_unlisted)
        with running(settings, settings.role, self._stop, on_status, intake, self._named_tasks) as (
            self._network,
            self._writer,
        ):
            checkpoint = Checkpoints(home.checkpoints).latest()
            if checkpoint and home.profile() is None:
                raise SwarmnodeError(
                    f"{home.config_file} is missing or names no model, so the checkpoints' model is unknown. "
                    "Restore it, or use another --home."
                )
            if checkpoint and checkpoint.round < self._writer.status.round:  # a later checkpoint is damaged
                self._writer.resume_after(checkpoint.round)
            with self._writer.editing() as status:
                status.model = self._source.name if self._source else None
            if not settings.guarded:
                log.warning("The guards against poisoning are off. Among strangers, add --guards on.")
            updates = TaskUpdates(settings, self._network, self._writer, self._stop.check, self._supplied)
            if checkpoint and settings.rounds is not None and checkpoint.round >= settings.rounds:
                self._writer.doing(
                    f"This node is at round {checkpoint.round} already. Raise --rounds to train on."
                )
            else:
                with self._devices, stoppable_judge(home.store, self._while_judged):
                    self._train(updates, checkpoint)
        suggest_next_steps(home, settings.publish)

    def _train(self, updates: TaskUpdates, checkpoint: Checkpoint | None) -> None:
        settings, writer = self._settings, self._writer
        signal = SignalWatch()
        seed = settings.seed
        if seed is None:
            seed = checkpoint.seed if checkpoint else secrets.randbits(63)
        if chosen := team_settings(settings, updates.tasks().manifest, self._source):
            self._settings, self._source = chosen
            settings = self._settings
            self._team = self._devices.enter_context(Teamwork(settings, self._network, writer))
            if settings.seed is not None:  # members with one --seed must not draw the same questions
                seed = Dice("member", seed, self._team.peer_id).seed()
        self._end.require_files(updates.tasks())
        if self._has_moved:
            warn_of_other_inputs(self._home, updates.tasks().manifest)
        sampler, trainer = (
            self._endpoint() if settings.endpoint else self._model(updates.tasks(), seed, checkpoint)
        )
        credit = SamplingCredit(self._network, settings.group_size)
        if not checkpoint:
            self._suggest_a_teacher()

        def before_round() -> TaskSet:
            self._limits.wait_while_paused()
            if settings.role == "learn" or not updates.tasks().can_score:
                # A node that only learns plays no round until a peer sends something, so it must ask for
                # demonstrations before its first round.
                wants_demonstrations = self._recipe.intake.demonstrations
                self._network.ask(Ability().failing(updates.tasks()) if wants_demonstrations else {})
                self._wait_for_groups()
            elif settings.endpoint:
                self._wait_for_demand(credit)
            return updates.tasks()

        def on_round(metrics: RoundMetrics) -> None:
            credit.spend_on(metrics)
            writer.add(metrics, signal.advice_after(metrics))
            track(metrics)
            self._on_round(metrics)

        loop = TrainLoop(
            sampler,
            trainer,
            self._recipe,
            settings,
            seed,
            lambda: time.perf_counter() - self._limits.paused_seconds,
            lookahead=self._lookahead,
            trained_on=updates.trained_on,
        )
        training = Training(loop, settings, self._home, self._network, before_round, on_round, self._end)
        if team := self._team:
            team.begin(loop, self._stop.check)
            training.on_nearing_end = team.note_ending
        self._stop.deferred = True
        with tracking(settings.log_to, self._home, str(writer.status.name)) as track, suppress(Stopped):
            with writer.editing() as status:
                status.state, status.detail = "running", _ACTIVITIES[settings.role]
            with stoppable_calls(self._stop.check):
                training.run(checkpoint)
        if team:
            team.leave(loop, self._stop)
        self._say_how_it_ended(loop)

    def _say_how_it_ended(self, loop: TrainLoop) -> None:
        self._writer.doing(f"Stopped after round {loop.round}.")
        if self._team:
            self._team.describe_result()
        else:
            report_result(loop, self._writer.status)

    def _suggest_a_teacher(self) -> None:
        invite, is_alone = self._settings.invite, not (self._network.peers or self._settings.peer)
        if is_alone and invite in BUILTIN_SWARMS and self._recipe.intake.demonstrations:
            peer = "" if self._settings.local_discovery else " --peer ADDRESS"
            log.info(
                "To see it learn from a peer, run in another terminal: swarmnode teach %s%s", invite, peer
            )

    def _model(self, tasks: TaskSet, seed: int, checkpoint: Checkpoint | None) -> tuple[Sampler, Trainer]:
        # An exception in the middle of torch's import can abort the process.
        with loading_pytorch(), self._stop.postponed():
            from swarmnode.node.devices.layout import devices_of
            from swarmnode.node.devices.policy import ParallelPolicy, parallel_policy
            from swarmnode.trainer.policy import ModelPolicy, load_policy
        work = Workload.of(self._settings, tasks.manifest, tasks.longest_question(), tasks.max_turns)
        work = work._replace(
            several_steps=bool(self._recipe.intake.demonstrations or self._recipe.file_answers)
        )
        if self._start.fetch(self._settings, self._writer.doing, self._stop.check):
            self._settings, revision = self._start.adjust(self._settings, None)
            self._source = self._source or locate(str(self._settings.model), revision)
        if (
            weights := checkpoint.folder / WEIGHTS
            if checkpoint
            else self._start.adapter and self._start.adapter.weights
        ):
            work = work._replace(saved_weights=weights)
        given, check = (
            (
                self._source,
                self._settings,
                work,
                self._team.adapter_seed if self._team else seed,
                self._writer.doing,
            ),
            self._limits.wait_while_paused,
        )
        policy: ModelPolicy | ParallelPolicy
        if len(devices := devices_of(self._settings.device)) > 1:
            with working("Preparing the model"):
                policy = self._devices.enter_context(parallel_policy(devices, *given))
            device, policy.sampler.check_for_stop = policy.device, check
            self._lookahead = Lookahead(check) if policy.sampler.is_apart else None
        elif self._settings.shard:
            raise SwarmnodeError(
                "--shard needs several devices.", "Add --device all, on a machine with several GPUs."
            )
        else:
            with working("Preparing the model"):
                policy = load_policy(*given)
            device, policy.model.check_for_stop = policy.model.plan.device, check
        if checkpoint:
            policy.trainer.load(checkpoint.folder)
            log.info("Resuming after round %d.", checkpoint.round)
        elif adapter := self._start.adapter:
            policy.start_from(adapter)
            log.info("%s is where this node starts.", adapter.title)
        source = policy.source
        self._remember(source.name, source.revision, source.fingerprint())
        if self._start.adapter:  # so that a restart does not need the starting adapter
            Checkpoints(self._home.checkpoints).save(0, seed, policy.trainer.save)
            keep_starting_adapter(self._home, self._start.adapter)
        # Announce only a Hub name: a local folder's path could reveal the user's name.
        public = source.name[:128] if source.revision else "local model"
        hardware = f"cpu-{usable_cores()}" if device == "cpu" else device
        self._network.announce(model=public, device=device, hardware=hardware)
        return policy.sampler, policy.trainer

    def _endpoint(self) -> tuple[Sampler, Trainer]:
        from swarmnode.inference.endpoint import EndpointSampler

        settings = self._settings
        sampler = EndpointSampler(
            str(settings.endpoint), settings.model, settings.endpoint_key, self._home.ledger
        )
        self._remember(sampler.model, None)
        is_hub_name = re.fullmatch(r"\w[\w.:-]{0,60}(/[\w.:-]{1,60})?", sampler.model, re.ASCII)
        self._network.announce(model=sampler.model if is_hub_name else "local model", hardware="server")
        sampler.check_for_stop = self._limits.wait_while_paused
        return sampler, Trainer()

    def _remember(self, model: str, revision: str | None, fingerprint: str | None = None) -> None:
        with self._writer.editing() as status:
            status.model = model
        kept = self._settings.model_dump(
            include={"tuning", "lora_rank", "invite", "tasks", "max_new_tokens", "endpoint", "from_adapter"}
        )
        self._home.save_profile(Profile(model, revision, fingerprint=fingerprint, **kept))
        if self._saved_flags:
            self._saved_flags.save(self._settings)

    def _wait_for_groups(self) -> None:
        """Waits for a whole batch from peers, or for a few seconds after the first part of one has come."""
        deadline, network = math.inf, self._network
        while not network.has_whole_batch() and time.monotonic() < deadline:
            if any(map(network.buffered, ROLLOUT_KINDS)):
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_FILL_A_BATCH)
            self._idle()

    def _wait_for_demand(self, credit: SamplingCredit) -> None:
        """Waits until peers need more samples. With --rounds, a lone or archiving node does not wait."""
        network, settings = self._network, self._settings
        is_alone = not (network.peers or self._writer.status.expects_peers)
        network.samples_on_demand = settings.rounds is None or not (is_alone or settings.archive)
        waiting_since, has_said_so = time.monotonic(), False
        while network.samples_on_demand and not credit.allows_a_round():
            if not has_said_so and time.monotonic() - waiting_since > _SECONDS_BEFORE_SAYING_IDLE:
                self._writer.doing("No member needs more completions now, so none are bought.")
                has_said_so = True
            self._idle()
        if has_said_so:
            self._writer.doing(_ACTIVITIES[settings.role])

    def _idle(self) -> None:
        """Waits a moment between rounds. Raises Stopped if the node is told to stop, or --minutes is up."""
        if self._end.is_out_of_time():
            raise Stopped
        self._limits.wait_while_paused()
        time.sleep(0.1)

    def _while_judged(self) -> None:
        """Runs while the round waits for a judge, so that a slow judge delays neither a stop nor a pause."""
        self._stop.check()
        if threading.current_thread() is threading.main_thread():
            self._limits.wait_while_paused()

    def _on_pause(self, pause: Pause | None) -> None:
        self._writer.note_pause(pause, _ACTIVITIES[self._settings.role])
