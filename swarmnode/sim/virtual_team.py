"""A simulated team: the node's own members and plans, with the all-reduce replaced by a mean and a delay."""

import random
from collections.abc import Sequence

import numpy as np
import trio

from swarmnode.net.memory import MemoryNetwork
from swarmnode.protocol.team import MAX_TEAM
from swarmnode.sim.scenario import World
from swarmnode.sim.virtual_node import VirtualNode
from swarmnode.team.member import TeamMember
from swarmnode.team.planning import plan_exchange

_ONE_WAY_TRIPS = 7  # to open a stream, call the roll, send the plan, and send the weights there and back
_POLL_SECONDS = 0.5


class VirtualTeam:
    def __init__(
        self, nodes: Sequence[VirtualNode], outsiders: int, network: MemoryNetwork, world: World, seed: int
    ) -> None:
        """`outsiders` is the number of nodes that share only text."""
        self.cpu_seconds = 0.0  # what the exchanges would cost real nodes, all together
        self._network, self._world, self._rng = network, world, random.Random(seed)
        self._members: dict[str, TeamMember] = {}
        self._next_turn: dict[str, float] = {}
        self._busy: set[str] = set()
        for node in nodes:
            peer_id, trainer = node.identity.peer_id, node.loop.trainer
            member = TeamMember(peer_id, trainer.latest_weights(), clock=trio.current_time)
            node.loop.team = self._members[peer_id] = member
            trainer.join(member)
            node.teammates, node.outsiders = frozenset(one.identity.peer_id for one in nodes), outsiders

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                for leader in self._members:
                    group = [one for one in self._members if self._network.connects(leader, one)]
                    is_due = trio.current_time() >= self._next_turn.get(leader, 0)
                    if group and is_due and self._busy.isdisjoint(group):
                        others = [one for one in group if one != leader]
                        group = [leader, *self._rng.sample(others, min(len(others), MAX_TEAM - 1))]
                        self._busy.update(group)
                        nursery.start_soon(self._exchange, group)
                await trio.sleep(min(_POLL_SECONDS, self._world.round_seconds / 10))

    async def _exchange(self, group: list[str]) -> None:
        world, started, members = self._world, trio.current_time(), [self._members[one] for one in group]
        known = {"links": tuple(group), "cost": world.exchange_seconds}
        offers = {member.peer_id: member.offer().model_copy(update=known) for member in members}
        plan = plan_exchange(offers, group[0], self._rng.randbytes(16), "")
        mean = np.zeros(plan.size, np.float32)
        for member in members:
            sent = member.contribution(plan)
            if weight := plan.seat_of(member.peer_id).weight:
                mean += np.float32(weight) * sent
        if plan.moves_weights:
            sizes = [plan.bytes_sent(seat) for seat in plan.seats]
            self._network.bytes_sent += sum(sizes)
            self.cpu_seconds += len(group) * world.exchange_seconds
            sending = 8 * max(sizes) / (10**6 * world.megabits) if world.megabits else 0
            await trio.sleep(_ONE_WAY_TRIPS * world.latency_seconds + sending)
        if all(self._network.connects(group[0], one) for one in group):  # otherwise the exchange is lost
            for member in members:
                member.finish(plan, mean)
        # A member that is alone looks again soon, as a real one does when a connection comes back.
        interval = plan.interval if len(group) > 1 else min(plan.interval, world.round_seconds)
        self._next_turn |= dict.fromkeys(group, started + interval)
        self._busy.difference_update(group)
