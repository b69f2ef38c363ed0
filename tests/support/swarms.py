"""Members on the memory network, and groups for them to share."""

import itertools
import random

import trio
from trio.testing import MockClock

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.envelope import GROUP, MANIFEST, seal
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import builtin_swarm_id, swarm_id
from swarmnode.protocol.messages import Completion, Group, Success
from swarmnode.swarm.buffer import BufferedSwarm
from swarmnode.swarm.member import Member, MemberState
from swarmnode.swarm.validator import Hooks
from swarmnode.swarm.verification import verify
from swarmnode.types import Intake

STARTER = BUILTIN_SWARMS["starter"]
SWARM = builtin_swarm_id("starter")
ORGANISER = Identity(bytes([200]) * 32)
OWN_SWARM = swarm_id(ORGANISER.public_key, STARTER.salt)


def signed_manifest(revision, signer=ORGANISER, **changes):
    return seal(signer, OWN_SWARM, MANIFEST, revision, STARTER.model_copy(update=changes).encode())


def group_for(question, wrong=" no idea"):
    completions = (
        Completion(text=f" {question.answer}", finished=True, reward=1.0),
        Completion(text=wrong, finished=True, reward=0.0),
    )
    return Group(question=question.ref, completions=completions)


def success_for(question, text=None, rate=1.0, reward=1.0):
    completion = Completion(text=text or f" {question.answer}", finished=True, reward=reward)
    return Success(question=question.ref, completion=completion, rate=rate)


def make_group(number, **changes):
    return group_for(TaskSet(STARTER).draw(Dice("group", number), 1)[0], **changes)


def own_group(number, manifest=STARTER, **changes):
    """As a round would hand it to the swarm."""
    return verify(make_group(number, **changes), TaskSet(manifest)).group


class Peer:
    """A real member, with what it received kept in lists."""

    def __init__(self, network, number, knows=(), swarm=SWARM, secret=None, room=100, **hooks):
        self.identity = Identity(number.to_bytes(32))
        self.transport = network.join(self.identity.peer_id)
        self.groups, self.manifests, self.state = [], [], MemberState(itertools.count(1))
        addresses = tuple(f"{peer.transport._address}/p2p/{peer.identity.peer_id}" for peer in knows)
        self.member = Member(
            self.identity,
            Invite(swarm=swarm, addresses=addresses, secret=secret),
            self.transport,
            self.state,
            random.Random(number),
            Hooks(lambda group, _: self.groups.append(group), self.manifests.append, **hooks),
        )
        self.member.gossip.room[GROUP] = room
        if swarm == SWARM:
            self.member.follow(STARTER)

    def alive(self):
        return set(self.member.neighbours)


def in_virtual_time(scenario):
    """Runs `scenario(nursery)`, and then stops whatever it started."""

    async def main():
        async with trio.open_nursery() as nursery:
            await scenario(nursery)
            nursery.cancel_scope.cancel()

    trio.run(main, clock=MockClock(autojump_threshold=0))


class ListedSwarm(BufferedSwarm):
    """The real buffer with no network behind it."""

    peers, requests_by_peer = 0, None

    def __init__(self, peers=0, groups=()):
        super().__init__(Intake(8, 8), round_robin=True)
        self.peers, self.shared, self.requests_by_peer = peers, [], {}
        for group in groups:
            self.add(group)

    def add(self, group, neighbour="neighbour"):
        super().add(group, neighbour)

    def share(self, groups):
        self.shared += groups

    def _send_demand(self, demand):
        pass
