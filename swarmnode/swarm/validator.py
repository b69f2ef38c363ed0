"""Whom a node speaks to, what it asks for, and what it verifies before using it or passing it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import trio

from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.envelope import GROUP, MANIFEST, MAX_ENVELOPE_BYTES, STATUS, Envelope, ItemId
from swarmnode.protocol.frames import Offer
from swarmnode.protocol.identity import peer_id_of
from swarmnode.protocol.manifest import Manifest, read_manifest
from swarmnode.protocol.messages import MAX_STATUS_BYTES, Group, Status
from swarmnode.swarm.quotas import Quotas
from swarmnode.swarm.reputation import LIES, MISCONDUCT, Reputation
from swarmnode.swarm.verification import Admission, PeerGroup

_CROSSING_EXCHANGES = 2  # each of which may fill the same share


def _ignore(*_: object) -> None:
    pass


@dataclass
class Hooks:
    on_group: Callable[[PeerGroup], None] = _ignore
    on_manifest: Callable[[bytes], None] = _ignore
    on_status: Callable[[str, Status, int], None] = _ignore  # with its age
    on_verdict: Callable[[str, Group, str], None] = _ignore  # of every group whose signature holds
    tasks_for: Callable[[Manifest], TaskSet] = TaskSet
    chunk: Callable[[bytes], bytes] = lambda _: b""
    has_real_clock: bool = False  # a virtual one would run on while a thread works


class GossipValidator:
    def __init__(
        self,
        hooks: Hooks,
        reputation: Reputation | None,
        on_manifest: Callable[[Manifest, bytes], None],
        on_status: Callable[[str, Status], None],
    ) -> None:
        """With no reputation to keep, only the protocol's own checks are made."""
        self.admission: Admission | None = None
        self.shares = Quotas()
        self.chunk = hooks.chunk
        self._hooks, self._reputation = hooks, reputation
        self._on_manifest, self._on_status = on_manifest, on_status
        self._banned: frozenset[str] = frozenset()
        self._allowed: frozenset[str] | None = None

    def follow(self, manifest: Manifest, organiser: bytes | None) -> None:
        self.admission = Admission(self._hooks.tasks_for(manifest))
        self._banned = frozenset(map(peer_id_of, manifest.banned or ()))
        self._allowed = None
        if manifest.allowed is not None and organiser:
            self._allowed = frozenset(map(peer_id_of, (organiser, *manifest.allowed)))

    def objection(self, peer_id: str) -> Reason | None:
        if peer_id in self._banned or (self._allowed is not None and peer_id not in self._allowed):
            return Reason.BANNED
        return Reason.DISTRUSTED if self._reputation and self._reputation.distrusts(peer_id) else None

    def admit_neighbour(self, peer_id: str) -> None:
        if reason := self.objection(peer_id):
            raise Rejected(reason)

    def blame(self, peer_id: str, reason: Reason) -> None:
        if self._reputation and reason in MISCONDUCT:
            self._reputation.note(peer_id, fault=True)

    def wants(self, offer: Offer, neighbour: str, beside: Sequence[Offer]) -> bool:
        if offer.kind == MANIFEST:
            return True
        origin = peer_id_of(offer.origin)
        if self.objection(origin):
            return False
        if offer.kind != GROUP:
            return True
        if self.admission is None or offer.reward in (0, 1) or offer.task in self.admission.tasks.missing:
            return False
        from_origin, through_neighbour = self._room(origin, neighbour, 1)
        return (
            len(beside) < through_neighbour
            and sum(one.origin == offer.origin for one in beside) < from_origin
        )

    async def verify(self, envelope: Envelope, data: bytes, neighbour: str, age: int) -> Offer:
        if envelope.kind == MANIFEST:
            self._on_manifest(read_manifest(envelope), envelope.origin)
            self._hooks.on_manifest(data)
            return offer_of(envelope.id)
        origin = peer_id_of(envelope.origin)
        self.admit_neighbour(origin)
        try:
            if envelope.kind == STATUS:
                status = Status.decode(envelope.payload, MAX_STATUS_BYTES)
                self._on_status(origin, status)
                self._hooks.on_status(origin, status, age)
                return offer_of(envelope.id, age=age)
            group = Group.decode(envelope.payload, MAX_ENVELOPE_BYTES)
            await self._take_group(origin, group, neighbour)
        except Rejected as rejection:
            if self._reputation and rejection.reason in LIES:
                self._reputation.note(origin, fault=True)
            raise
        return offer_of(envelope.id, group, age)

    async def _take_group(self, origin: str, group: Group, neighbour: str) -> None:
        try:
            if self.admission is None:
                raise Rejected(Reason.UNKNOWN_TASK)
            if min(self._room(origin, neighbour, _CROSSING_EXCHANGES)) <= 0:
                raise Rejected(Reason.OVER_SHARE)
            admit = partial(self.admission.admit, origin, group, neighbour)
            # A Python task's scorer may hang until it is killed, and other exchanges must go on meanwhile.
            is_custom = any(
                one.package and one.id == group.question.task for one in self.admission.tasks.manifest.tasks
            )
            passed = (
                await trio.to_thread.run_sync(admit) if is_custom and self._hooks.has_real_clock else admit()
            )
        except Rejected as rejection:
            self._hooks.on_verdict(origin, group, rejection.reason.value)
            raise
        self.shares.add(origin, neighbour)
        if self._reputation:
            self._reputation.note(origin, fault=False)
        self._hooks.on_verdict(origin, group, "accepted")
        self._hooks.on_group(passed)

    def _room(self, origin: str, neighbour: str, slack: int) -> tuple[float, float]:
        is_new = self._reputation is not None and self._reputation.is_new(origin)
        return self.shares.room(origin, is_new, neighbour, trio.current_time(), slack)


def offer_of(item: ItemId, group: Group | None = None, age: int = 0) -> Offer:
    if group is None:
        return Offer(**item._asdict(), age=age)
    reward = fmean(completion.reward for completion in group.completions)
    return Offer(**item._asdict(), age=age, task=group.question.task, reward=reward)
