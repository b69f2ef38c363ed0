"""Plays one run of one arm inside this process. The same seed gives the same run."""

import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio
from trio._core import _run as trio_scheduler
from trio.testing import MockClock

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.inference.scripted import SCRIPTED, RecordingTaskSet, ScriptedSampler
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.net.memory import MemoryNetwork
from swarmnode.node.train_loop import TrainLoop
from swarmnode.protocol.messages import Group, Success
from swarmnode.sim.faulty_node import FaultyNode
from swarmnode.sim.journal import Journal
from swarmnode.sim.layout import Run, RunResult
from swarmnode.sim.scenario import NodeGroup, Partition
from swarmnode.sim.virtual_node import VirtualNode, identity_of
from swarmnode.sim.virtual_team import VirtualTeam
from swarmnode.sim.warm_start import warm_start
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.storage.rollout_log import RolloutLog
from swarmnode.types import Episode, Question, Sampler, Trainer

if TYPE_CHECKING:
    from swarmnode.trainer.adapter_slots import SharedModel

log = logging.getLogger(__name__)

_INVITE_ADDRESSES = 3
_SHOW_SECONDS = 5.0


class InProcessRun:
    def __init__(self, run: Run, threads: int) -> None:
        arm, seed, folder = run.arm, run.seed, run.folder
        self._arm, self._seed, self._store, self._threads = arm, seed, run.store, threads
        self._rng = random.Random(seed)
        self._journal = Journal(folder, can_resume=not arm.team)
        self._network = MemoryNetwork(arm.world.latency_seconds, arm.world.loss, seed)
        self._models: dict[tuple[object, ...], SharedModel] = {}
        self._checked: list[VirtualNode] = []
        vouched = [name for name, spec, _ in arm.nodes() if spec.vouched]
        teachers = tuple(identity_of(random.Random(self._seed_of(name))).public_key for name in vouched)
        self._manifest = arm.manifest.model_copy(update={"teachers": teachers or None})
        self._nodes = [self._node(name, spec, settings) for name, spec, settings in arm.nodes()]
        self._names = {node.identity.peer_id: node.name for node in self._nodes}
        self._last_rounds: dict[str, RoundMetrics] = {}
        self._cpu_in_rounds = 0.0
        self._honest = [node for node in self._nodes if not node.spec.fault]
        members = [node for node in self._nodes if node.name in arm.team]
        self._team = VirtualTeam(members, len(self._nodes) - len(members), self._network, arm.world, seed)
        # The dashboard shows the groups that one node has seen.
        self._folder, self._rollouts, self._shown = folder, RolloutLog(trio.current_time), 0.0
        self._honest[0].hooks.on_verdict = self._show

    def run(self) -> RunResult:
        # Like a real invite, each node's invite names a few members that joined earlier.
        arrivals = sorted(self._nodes, key=lambda node: node.spec.joins)
        for place, node in enumerate(arrivals):
            hosts = self._rng.sample(range(place), min(place, _INVITE_ADDRESSES))
            node.invited_by = [arrivals[host].address for host in hosts]
        # trio shuffles its tasks on purpose. This is the switch that its own test tools use.
        trio_scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True  # type: ignore[misc]
        trio_scheduler._r.seed(self._seed)
        for node in self._nodes:
            if node.spec.knows:
                known = RecordingTaskSet(self._manifest, node.spec.knows, self._store)
                steps, rate = node.spec.warm_start_steps, node.loop.settings.imitation_step_size
                warm_start(node.loop.trainer, known, steps, rate, node.loop.seed)
        base = self._check_untrained()
        started = time.process_time()
        trio.run(self._live, clock=MockClock(autojump_threshold=0))
        network_cpu = time.process_time() - started - self._cpu_in_rounds + self._team.cpu_seconds
        self._journal.save()
        self._rollouts.write(self._folder)
        distrusted = {peer for node in self._honest for peer in node.state.reputation.distrusted()}
        return RunResult(
            base=base,
            final={node.name: self._final_check(node) for node in self._checked},
            network_cpu_seconds=network_cpu / len(self._nodes),
            bytes_sent=self._network.bytes_sent / len(self._nodes),
            rejected=sum((node.rejected for node in self._honest), Counter[str]()),
            distrusted=sorted(self._names.get(peer, peer) for peer in distrusted),
        )

    async def _live(self) -> None:
        world = self._arm.world
        async with trio.open_nursery() as nursery:
            for node in self._nodes:
                nursery.start_soon(node.live, world, self._play)
            if self._arm.team:
                nursery.start_soon(self._team.run)
            for partition in world.partitions:
                nursery.start_soon(self._split, partition)
            # Nodes start at different moments of the first round.
            await trio.sleep((world.rounds + 1) * world.round_seconds)
            nursery.cancel_scope.cancel()

    async def _split(self, partition: Partition) -> None:
        unit = self._arm.world.round_seconds
        await trio.sleep_until((partition.start + 1) * unit)
        cut_off = self._rng.sample(list(self._names), round(partition.share * len(self._names)))
        self._network.sides = dict.fromkeys(cut_off, 1)
        await trio.sleep_until((partition.end + 1) * unit)
        self._network.sides = {}

    def _play(self, node: VirtualNode) -> None:
        def record(metrics: RoundMetrics) -> None:
            metrics.node, metrics.time = node.name, trio.current_time()
            metrics.origins = [self._names.get(origin, origin) for origin in metrics.origins]
            self._last_rounds[node.name] = metrics
            if not node.spec.fault:
                self._journal.record(metrics)

        started = time.process_time()
        node.loop.play(node, node.tasks, record)
        self._journal.save_if_due()
        if time.monotonic() - self._shown > _SHOW_SECONDS:
            self._shown = time.monotonic()
            self._rollouts.write(self._folder)
        self._cpu_in_rounds += time.process_time() - started

    def _check_untrained(self) -> dict[str, HeldOutCheck]:
        """Measures the untrained models, for round 0 of the held-out curves.

        One node stands for each group.
        """
        nodes = {node.spec.name: node for node in self._checked if node.loop.checks_every}
        return {group: node.loop.check(node.tasks) for group, node in nodes.items()}

    def _final_check(self, node: VirtualNode) -> HeldOutCheck:
        """Measures the weights that a node ends with. If that check causes a rollback, it is run again."""
        last = self._last_rounds.get(node.name, RoundMetrics())
        is_current = last.heldout is not None and last.rolled_back_to is None
        return last.figures() if is_current else node.loop.check(node.tasks, may_roll_back=False)

    def _show(
        self,
        origin: str,
        group: Group | Success,
        question: Question | None,
        verdict: str,
        episodes: Sequence[Episode],
    ) -> None:
        self._rollouts.note(self._names.get(origin, origin), group, question, verdict, episodes)

    def _seed_of(self, name: str) -> int:
        return Dice("node", self._seed, name).seed()

    def _node(self, name: str, spec: NodeGroup, settings: Settings) -> VirtualNode:
        seed = self._seed_of(name)
        tasks = RecordingTaskSet(self._manifest, settings.tasks, self._store)
        sampler: Sampler = ScriptedSampler(tasks, spec.skill, spec.worked)
        trainer = Trainer()
        if settings.model != SCRIPTED:
            from swarmnode.trainer.adapter_slots import AdapterSlot

            adapter_seed = self._seed_of("team") if name in self._arm.team else seed
            slot = AdapterSlot(self._shared_model(name, settings, tasks), settings, adapter_seed)
            sampler = trainer = self._journal.wrap(name, slot)
        has_place = sum(node.spec is spec for node in self._checked) < self._arm.world.eval_nodes
        checked = has_place and spec.counts and bool(tasks.held_out(1))
        if not checked:
            settings = settings.model_copy(update={"eval_every": 0})
        loop = TrainLoop(
            sampler, trainer, LoadedRecipe(settings), settings, seed, marker=self._arm.world.marker
        )
        node = (FaultyNode if spec.fault else VirtualNode)(name, spec, loop, tasks, self._network)
        if checked:
            self._checked.append(node)
        return node

    def _shared_model(self, name: str, settings: Settings, tasks: RecordingTaskSet) -> "SharedModel":
        from swarmnode.trainer.adapter_slots import SharedModel
        from swarmnode.trainer.policy import load_policy

        needs_reference = settings.tuning == "full" and settings.kl > 0
        key = (
            settings.model,
            settings.tuning,
            settings.lora_rank,
            settings.device,
            settings.dtype,
            needs_reference,
        )
        if key not in self._models:
            # `auto` picks a sampler by timing, which would make the run depend on the clock.
            sampler = "builtin" if settings.sampler == "auto" else settings.sampler
            fixed = settings.model_copy(update={"threads": self._threads, "sampler": sampler})
            work = Workload.of(settings, self._arm.manifest, tasks.longest_question(), tasks.max_turns)
            work = work._replace(saved_weights=self._journal.saved_weights(name))
            self._models[key] = SharedModel(
                load_policy(locate(str(settings.model)), fixed, work, 0, log.debug)
            )
        return self._models[key]
