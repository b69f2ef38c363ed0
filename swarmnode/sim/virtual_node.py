"""One simulated node: the real member, buffer and round, on the memory network and a virtual clock."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence

import trio

from swarmnode.envs.taskset import TaskSet
from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.transport import Transport
from swarmnode.node.train_loop import TrainLoop
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import builtin_swarm_id
from swarmnode.protocol.skills import SuccessRates
from swarmnode.sim.scenario import NodeGroup, World
from swarmnode.swarm.buffer import BufferedSwarm, Demand
from swarmnode.swarm.member import Member, MemberState
from swarmnode.swarm.validator import Hooks
from swarmnode.types import RolloutGroup

SWARM = builtin_swarm_id("simulation")


def identity_of(rng: random.Random) -> Identity:
    return Identity(rng.randbytes(32))


class VirtualNode(BufferedSwarm):
    def __init__(
        self, name: str, spec: NodeGroup, loop: TrainLoop, tasks: TaskSet, network: MemoryNetwork
    ) -> None:
        super().__init__(loop.recipe.intake, round_robin=loop.settings.guarded)
        self.name, self.spec, self.loop, self.tasks, self.speed = name, spec, loop, tasks, spec.speed
        self.rng = random.Random(loop.seed)
        self.identity = identity_of(self.rng)
        self.address = f"{network.address_of(self.identity.peer_id)}/p2p/{self.identity.peer_id}"
        self.invited_by: Sequence[str] = ()
        self.hooks = Hooks(self.add, tasks_for=lambda _: tasks)
        self.state = MemberState(itertools.count(1))
        self._network = network

    @property
    def peers(self) -> int:
        return len(self.member.neighbours)

    @property
    def requests_by_peer(self) -> Mapping[str, SuccessRates]:
        return self.member.requests_by_peer()

    def share(self, groups: Sequence[RolloutGroup]) -> None:
        for group in groups:
            self.member.share(group)

    def _send_demand(self, demand: Demand) -> None:
        self.member.want(demand)

    def transport(self) -> Transport:
        return self._network.join(self.identity.peer_id)

    async def gossip(self) -> None:
        await self.member.run()

    async def live(self, world: World, play: Callable[["VirtualNode"], None]) -> None:
        unit, leaves = world.round_seconds, self.spec.leaves
        await trio.sleep((self.spec.joins + self.rng.random()) * unit)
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
        invite, self.host = Invite(swarm=SWARM, addresses=tuple(self.invited_by)), self.transport()
        guarded = self.loop.settings.guarded and not self.spec.fault
        self.member: Member = Member(
            self.identity, invite, self.host, self.state, self.rng, self.hooks, guarded
        )
        self.member.follow(self.tasks.manifest)
        self.member.gossip.rejected = self.rejected
        self.clear()
        try:
            async with trio.open_nursery() as nursery:
                if not world.alone:
                    nursery.start_soon(self.gossip)
                while True:
                    await trio.sleep(world.round_seconds / self.speed)
                    play(self)
        finally:
            self.state = self.member.state()
            self._network.leave(self.identity.peer_id)
