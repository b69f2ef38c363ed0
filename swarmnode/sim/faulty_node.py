"""A simulated node with a fault. It has no model: it knows the answers, as a real attacker would."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import trio

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import GROUP, ItemId, seal
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.messages import Group, Success
from swarmnode.sim.faults import FLOOD_FACTOR, Stalling, spoil, spoil_success
from swarmnode.sim.virtual_node import SWARM, VirtualNode
from swarmnode.swarm.buffer import Buffered
from swarmnode.swarm.validator import offer_of
from swarmnode.types import Demonstration, RolloutGroup


class FaultyNode(VirtualNode):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._heard: list[RolloutGroup] = []
        if self.spec.fault == "flood":
            self.speed *= FLOOD_FACTOR

    def share(self, groups: Sequence[RolloutGroup]) -> None:
        fault, marker = str(self.spec.fault), self.loop.marker
        for honest in self._heard if fault == "replay" else groups:
            if len(honest.episodes) < 2 and not isinstance(honest, Demonstration):
                continue
            sent = honest.to_wire()
            if isinstance(sent, Success):
                self.member.publish_group(spoil_success(fault, sent, self.tasks, marker))
                continue
            group = spoil(fault, sent, self.tasks, marker)
            if self.spec.fault == "many_identities":
                self._sign_as_a_stranger(group)
            else:
                self.member.publish_group(group)

    def _take(self, kind: str, count: int, dice: Dice, tasks: TaskSet) -> list[Buffered]:
        """A faulty node trains on nothing. It only remembers peers' groups, to send them again."""
        if taken := super()._take(kind, count, dice, tasks):
            self._heard = [*self._heard, *(one.group for one in taken)][-count:]
        return []

    def transport(self) -> Transport:
        return Stalling(super().transport()) if self.spec.fault == "stall" else super().transport()

    async def gossip(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.member.run)
            while self.spec.fault == "flood":
                await trio.sleep(1 / FLOOD_FACTOR)
                if known := self.member.book.worth_remembering():
                    with suppress(Unreachable, Rejected, trio.TooSlowError):
                        victim = self.rng.choice(known)
                        async with await self.host.open(victim) as stream:
                            await self.member.gossip.call(victim.peer_id, stream)

    def _sign_as_a_stranger(self, group: Group) -> None:
        if not group.zero_variance:
            stranger = Identity(self.rng.randbytes(32))
            offer = offer_of(ItemId(GROUP, stranger.public_key, 1), group)
            self.member.gossip.store.put(
                offer, seal(stranger, SWARM, GROUP, 1, group.encode()), trio.current_time()
            )
