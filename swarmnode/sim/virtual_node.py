"""One simulated node: the real member, pool and round, on the memory network and a virtual clock."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import trio

from swarmnode.experience.admission import PeerGroup
from swarmnode.experience.pool import Pool
from swarmnode.net.memory import MemoryNetwork
from swarmnode.node.member import Member
from swarmnode.node.student import Student
from swarmnode.protocol.address import Contact
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import builtin_swarm_id
from swarmnode.protocol.messages import Group
from swarmnode.protocol.replay import ReplayWindow
from swarmnode.sim.scenario import Cast, World
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.taskset import TaskSet

SWARM = builtin_swarm_id("simulation")


class VirtualNode:
    def __init__(
        self, name: str, cast: Cast, student: Student, tasks: TaskSet, network: MemoryNetwork
    ) -> None:
        self.name, self.cast, self.student, self.tasks = name, cast, student, tasks
        self.rng = random.Random(student.seed)
        self.identity = Identity(self.rng.randbytes(32))
        self.address = f"{network.address_of(self.identity.peer_id)}/p2p/{self.identity.peer_id}"
        self.invited_by: Sequence[str] = ()
        self.rejected: Counter[str] = Counter()
        self._network = network
        # What a home keeps across restarts.
        self._sequence, self._seen = itertools.count(1), ReplayWindow()
        self._remembered: list[Contact] = []

    @property
    def peers(self) -> int:
        return len(self.member.book.alive(trio.current_time()))

    def share(self, groups: Sequence[Group]) -> None:
        for group in groups:
            self.member.share(group)

    def take(self, count: int, dice: Dice, worth=None) -> list[PeerGroup]:
        taken = self._pool.take(count, dice, worth)
        self.member.gossip.room = self._pool.room
        return taken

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
        self._pool = Pool(
            self.student.settings.external * (2 if "choose" in self.student.recipe.parts else 1)
        )
        self.member = self._new_member()
        self.member.follow(self.tasks.manifest)
        self.member.gossip.room, self.member.gossip.rejected = self._pool.room, self.rejected
        for contact in self._remembered:
            self.member.book.learn(contact)
        try:
            async with trio.open_nursery() as nursery:
                if not world.alone:
                    nursery.start_soon(self.member.run)
                while True:
                    await trio.sleep(world.round_seconds / self.cast.speed)
                    play(self)
        finally:
            self._remembered = self.member.book.worth_remembering()
            self._network.leave(self.identity.peer_id)

    def _new_member(self) -> Member:
        invite = Invite(swarm=SWARM, addresses=tuple(self.invited_by))
        transport: Any = self._network.join(self.identity.peer_id)
        return Member(
            self.identity,
            invite,
            transport,
            self._sequence,
            self._seen,
            self.rng,
            self._pool.add,
            lambda _: None,
        )
