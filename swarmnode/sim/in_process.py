"""One run of one arm inside this process, repeatable from its seed."""

import logging
import random
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

import trio
from trio._core import _run as trio_scheduler
from trio.testing import MockClock

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.eval.heldout import quick_check, quick_questions
from swarmnode.model.source import locate
from swarmnode.net.memory import MemoryNetwork
from swarmnode.node.setup import load_policy
from swarmnode.node.train_loop import TrainLoop
from swarmnode.protocol.messages import Group
from swarmnode.sim.faulty_node import FaultyNode
from swarmnode.sim.journal import Journal
from swarmnode.sim.layout import Run
from swarmnode.sim.scenario import SCRIPTED, NodeGroup, Partition
from swarmnode.sim.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.sim.virtual_node import VirtualNode
from swarmnode.storage.rollout_log import RolloutLog
from swarmnode.types import Policy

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
        self._journal = Journal(folder)
        self._network = MemoryNetwork(arm.world.latency_seconds, arm.world.loss, seed)
        self._models: dict[tuple[object, ...], SharedModel] = {}
        self._checked: list[VirtualNode] = []
        self._nodes = [self._node(name, cast, settings) for name, cast, settings in arm.nodes()]
        self._names = {node.identity.peer_id: node.name for node in self._nodes}
        self._last_lines: dict[str, dict[str, Any]] = {}
        self._cpu_in_rounds = 0.0
        self._honest = [node for node in self._nodes if not node.cast.fault]
        # One node's view stands for the swarm's.
        self._folder, self._rollouts, self._shown = folder, RolloutLog(), 0.0
        self._honest[0].hooks.on_verdict = self._show

    def run(self) -> dict[str, Any]:
        # Like real invites, each names a few members who came earlier.
        arrivals = sorted(self._nodes, key=lambda node: node.cast.joins)
        for place, node in enumerate(arrivals):
            hosts = self._rng.sample(range(place), min(place, _INVITE_ADDRESSES))
            node.invited_by = [arrivals[host].address for host in hosts]
        # trio shuffles its tasks on purpose. This is the switch that its own test tools use.
        trio_scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True  # type: ignore[misc]
        trio_scheduler._r.seed(self._seed)
        base = self._check_untrained()
        started = time.process_time()
        trio.run(self._live, clock=MockClock(autojump_threshold=0))
        network_cpu = time.process_time() - started - self._cpu_in_rounds
        self._journal.save()
        reputations = [node.memory.reputation for node in self._honest if node.memory.reputation]
        self._rollouts.write(self._folder, self._honest[0].tasks)
        return {
            "base": base,
            "final": {node.name: self._final_check(node) for node in self._checked},
            "network_cpu_seconds": network_cpu / len(self._nodes),
            "bytes_sent": self._network.bytes_sent / len(self._nodes),
            "rejected": dict(sum((node.rejected for node in self._honest), Counter[str]())),
            "distrusted": sorted(
                {self._names.get(peer, peer) for one in reputations for peer in one.distrusted()}
            ),
        }

    async def _live(self) -> None:
        world = self._arm.world
        async with trio.open_nursery() as nursery:
            for node in self._nodes:
                nursery.start_soon(node.live, world, self._play)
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
        def record(line: dict[str, Any]) -> None:
            origins = [self._names.get(origin, origin) for origin in line["origins"]]
            line |= {"node": node.name, "time": trio.current_time(), "origins": origins}
            self._last_lines[node.name] = line
            if not node.cast.fault:
                self._journal.record(line)

        started = time.process_time()
        node.student.play(node, node.tasks, record)
        self._journal.save_if_due()
        if time.monotonic() - self._shown > _SHOW_SECONDS:
            self._shown = time.monotonic()
            self._rollouts.write(self._folder, self._honest[0].tasks)
        self._cpu_in_rounds += time.process_time() - started

    def _check_untrained(self) -> dict[str, Any]:
        """Where held-out curves start. One node speaks for its group."""
        speakers = {node.cast.name: node for node in self._checked if node.student.settings.eval_every}
        return {group: found for group, node in speakers.items() if (found := node.student.check(node.tasks))}

    def _final_check(self, node: VirtualNode) -> dict[str, Any]:
        """Of the weights that the node ends with, so it is made again after a rollback."""
        line = self._last_lines.get(node.name, {})
        if "heldout" not in line or "rolled_back_to" in line:
            questions, student = quick_questions(node.tasks, node.student.settings), node.student
            line = quick_check(
                student.policy, node.tasks, questions, student.settings.max_new_tokens, student.marker
            )
        return {key: value for key, value in line.items() if key.startswith(("heldout", "marker"))}

    def _show(self, origin: str, group: Group, verdict: str) -> None:
        self._rollouts.note(self._names.get(origin, origin), group, verdict, trio.current_time())

    def _node(self, name: str, cast: NodeGroup, settings: Settings) -> VirtualNode:
        seed = Dice("node", self._seed, name).seed()
        tasks = RecordingTaskSet(self._arm.manifest, settings.tasks, self._store)
        policy: Policy = ScriptedSampler(tasks, cast.skill)
        if settings.model != SCRIPTED:
            from swarmnode.trainer.adapter_slots import AdapterSlot

            policy = self._journal.wrap(
                name, AdapterSlot(self._shared_model(settings, tasks), settings, seed)
            )
        has_place = sum(node.cast is cast for node in self._checked) < self._arm.world.eval_nodes
        checked = has_place and not cast.fault and bool(tasks.held_out(1))
        if not checked:
            settings = settings.model_copy(update={"eval_every": 0})
        student = TrainLoop(policy, settings, seed)
        student.marker = self._arm.world.marker
        node = (FaultyNode if cast.fault else VirtualNode)(name, cast, student, tasks, self._network)
        self._checked += [node] * checked
        return node

    def _shared_model(self, settings: Settings, tasks: RecordingTaskSet) -> "SharedModel":
        from swarmnode.trainer.adapter_slots import SharedModel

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
            # A race between samplers would make the run depend on the clock.
            sampler = "builtin" if settings.sampler == "auto" else settings.sampler
            fixed = settings.model_copy(update={"threads": self._threads, "sampler": sampler})
            source = locate(str(settings.model))
            _, host = load_policy(source, fixed, self._arm.manifest, 0, log.debug, tasks.longest_question())
            self._models[key] = SharedModel(host)
        return self._models[key]
