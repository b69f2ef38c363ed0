"""One simulated node: the real member, pool and round, on the memory network and a virtual clock."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence

import trio

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.transport import Transport
from swarmnode.node.train_loop import TrainLoop
from swarmnode.protocol.address import Contact
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import builtin_swarm_id
from swarmnode.protocol.messages import Group
from swarmnode.sim.scenario import NodeGroup, World
from swarmnode.swarm.buffer import RolloutBuffer
from swarmnode.swarm.member import Member, Memory
from swarmnode.swarm.validator import Hooks
from swarmnode.swarm.verification import PeerGroup

SWARM = builtin_swarm_id("simulation")


class VirtualNode:
    def __init__(
        self, name: str, cast: NodeGroup, student: TrainLoop, tasks: TaskSet, network: MemoryNetwork
    ) -> None:
        self.name, self.cast, self.student, self.tasks, self.speed = name, cast, student, tasks, cast.speed
        self.rng = random.Random(student.seed)
        self.identity = Identity(self.rng.randbytes(32))
        self.address = f"{network.address_of(self.identity.peer_id)}/p2p/{self.identity.peer_id}"
        self.invited_by: Sequence[str] = ()
        self.rejected: Counter[str] = Counter()
        self.hooks = Hooks(lambda group: self._pool.add(group), tasks_for=lambda _: tasks)
        self.memory = Memory(itertools.count(1))
        if not student.settings.guarded:
            self.memory.reputation = None
        self._network = network
        self._remembered: list[Contact] = []

    @property
    def peers(self) -> int:
        return len(self.member.book.alive(trio.current_time()))

    def share(self, groups: Sequence[Group]) -> None:
        for group in groups:
            self.member.share(group)

    def take(self, count: int, dice: Dice) -> list[PeerGroup]:
        taken = self._pool.take(count, dice)
        self.member.want(self._pool.demand())
        return taken

    def transport(self) -> Transport:
        return self._network.join(self.identity.peer_id)

    async def gossip(self) -> None:
        await self.member.run()

    async def live(self, world: World, play: Callable[["VirtualNode"], None]) -> None:
        unit, leaves = world.round_seconds, self.cast.leaves
        await trio.sleep((self.cast.joins + self.rng.random()) * unit)
        away = self.rng.random() < world.churn
        with trio.move_on_at(math.inf if leaves is None else (leaves + 1) * unit):
            while True:
                if away:
                    await trio.sleep(
                        self.rng.expovariate((1 - world.churn) / world.churn) * world.uptime * unit
                    )
                with trio.move_on_after(
                    self.rng.expovariate(1) * world.uptime * unit if world.churn else math.inf
                ):
                    await self._stay(world, play)
                away = True

    async def _stay(self, world: World, play: Callable[["VirtualNode"], None]) -> None:
        settings, invite = self.student.settings, Invite(swarm=SWARM, addresses=tuple(self.invited_by))
        self._pool: RolloutBuffer = RolloutBuffer(settings.external_groups, settings.guarded)
        self.host = self.transport()
        self.member = Member(self.identity, invite, self.host, self.memory, self.rng, self.hooks)
        self.member.follow(self.tasks.manifest)
        self.member.want(self._pool.demand())
        self.member.gossip.rejected = self.rejected
        for contact in self._remembered:
            self.member.book.learn(contact)
        try:
            async with trio.open_nursery() as nursery:
                if not world.alone:
                    nursery.start_soon(self.gossip)
                while True:
                    await trio.sleep(world.round_seconds / self.speed)
                    play(self)
        finally:
            self._remembered = self.member.book.worth_remembering()
            self._network.leave(self.identity.peer_id)
