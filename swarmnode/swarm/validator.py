"""Decides which peers a node talks to, what it asks for, and which envelopes it uses or passes on."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NoReturn

import trio
from cachetools import FIFOCache

from swarmnode.data.rows import BeingFetched
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import RepeatedWarnings
from swarmnode.protocol.archive import ArchivePage, ArchiveQuery
from swarmnode.protocol.codec import Reason, Rejected, pack
from swarmnode.protocol.envelope import (
    GROUP,
    MANIFEST,
    ROLLOUT_KINDS,
    STATUS,
    Envelope,
    ItemId,
)
from swarmnode.protocol.frames import Offer
from swarmnode.protocol.identity import peer_id_of
from swarmnode.protocol.manifest import Manifest, is_the_swarms_own, read_manifest
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.messages import MAX_STATUS_BYTES, Group, Status, Success
from swarmnode.protocol.skills import Skill, SuccessRates, leads
from swarmnode.swarm.archiving import Archivist
from swarmnode.swarm.quotas import Quotas
from swarmnode.swarm.reputation import MISCONDUCT, Reputation
from swarmnode.swarm.verification import Refuted, Unverifiable, Verdict, Verified, group_in, verify
from swarmnode.types import Episode, Question, RolloutGroup

log = logging.getLogger(__name__)

_CROSSING_EXCHANGES = 2  # exchanges that can run at once, each filling the same share of the buffer
_REMEMBERED_GROUPS = 8192

# The thread is abandoned on exit. multiaddr installs outdated stubs for trio, which lack this argument.
in_thread: Callable[..., Awaitable[Any]] = partial(trio.to_thread.run_sync, abandon_on_cancel=True)  # type: ignore[call-arg]


def _ignore(*_: object) -> None:
    pass


@dataclass
class Hooks:
    on_group: Callable[[RolloutGroup, str], None] = _ignore  # with the neighbour that delivered it
    on_manifest: Callable[[bytes], None] = _ignore
    on_status: Callable[[str, Status, int], None] = _ignore  # the origin, its status, and the status's age
    # Called for each group with a valid signature. The episodes are as this node scored them, or empty if the
    # group was refused.
    on_verdict: Callable[[str, Group | Success, Question | None, str, Sequence[Episode]], None] = _ignore
    tasks_for: Callable[[Manifest], TaskSet] = TaskSet
    chunk: Callable[[bytes], bytes] = lambda _: b""
    archivist: Archivist | None = None
    is_missed: Callable[[int], bool] = lambda _: False  # whether the organiser lacks this older revision
    on_missed: Callable[[Envelope, bytes], None] = _ignore
    in_threads: bool = False  # run tasks' code in threads; a virtual clock would race ahead of them


class GossipValidator:
    def __init__(
        self,
        hooks: Hooks,
        reputation: Reputation | None,
        on_manifest: Callable[[Manifest, bytes], None],
        on_status: Callable[[str, Status, int], None],
    ) -> None:
        """Without a `reputation`, no peer is ever distrusted, and only the protocol's checks are made."""
        self.manifest: Manifest | None = None
        self.admission = Admission()
        self.quotas, self.chunk = {kind: Quotas() for kind in ROLLOUT_KINDS}, hooks.chunk
        self.requests: SuccessRates | None = {}  # what this node asks for; None takes every demonstration
        self.is_missed = hooks.is_missed
        self.unreadable_revision = -1  # the newest signed revision that this release cannot read
        self._hooks, self._reputation = hooks, reputation
        self._on_manifest, self._on_status = on_manifest, on_status
        self._tasks: TaskSet | None = None  # None while they load
        self._tasks_are_stale = trio.Event()
        self._one_thread_a_task = defaultdict[str, trio.CapacityLimiter](lambda: trio.CapacityLimiter(1))
        self._contents = FIFOCache[bytes, None](_REMEMBERED_GROUPS)
        self._warnings = RepeatedWarnings(log)

    def follow(self, manifest: Manifest, organiser: bytes | None) -> None:
        self.manifest, self._tasks = (
            manifest,
            None if self._hooks.in_threads else self._hooks.tasks_for(manifest),
        )
        self._tasks_are_stale.set()
        self._contents.clear()
        self.admission = Admission.of(manifest, organiser)

    async def keep_loading_tasks(self) -> None:
        """Loads tasks in the background: a Python task may take a minute, and gossip must go on."""
        async with trio.open_nursery() as nursery:
            while True:
                await self._tasks_are_stale.wait()
                self._tasks_are_stale = trio.Event()
                tasks = await in_thread(self._hooks.tasks_for, self.manifest)
                self._tasks = None if self._tasks_are_stale.is_set() else tasks
                if self._hooks.archivist and self.has_all_tasks:
                    nursery.start_soon(in_thread, self._hooks.archivist.verify_by_todays_checks, tasks)

    @property
    def has_all_tasks(self) -> bool:
        """Whether every task has been loaded, and no task file is still being fetched."""
        return self._tasks is not None and not any(
            isinstance(reason, BeingFetched) for reason in self._tasks.missing.values()
        )

    def archive(self, group: RolloutGroup, envelope: bytes) -> None:
        if self._hooks.archivist and self._tasks:
            self._hooks.archivist.keep(group, envelope, self._tasks)

    def page(self, query: ArchiveQuery) -> ArchivePage | None:
        if not self._hooks.archivist:
            return ArchivePage()
        if not (self._tasks and self.has_all_tasks):
            return None
        return self._hooks.archivist.page(query, self._tasks, self.admission)

    def rejection_reason(self, peer_id: str) -> Reason | None:
        if not self.admission.admits(peer_id):
            return Reason.BANNED
        return Reason.DISTRUSTED if self._reputation and self._reputation.distrusts(peer_id) else None

    def admit_neighbour(self, peer_id: str) -> None:
        if reason := self.rejection_reason(peer_id):
            raise Rejected(reason)

    def blame(self, peer_id: str, reason: Reason) -> None:
        if reason in MISCONDUCT:
            self._note(peer_id, fault=True)
        elif reason is Reason.UNSUPPORTED_VERSION:  # anyone can claim a version, so this only advises
            self._warnings.warn(
                "A peer speaks another protocol version, so nothing is exchanged with it. "
                "Whoever has the older release must upgrade swarmnode."
            )

    def wants(self, offer: Offer, neighbour: str, beside: Sequence[Offer]) -> bool:
        if offer.kind == MANIFEST:
            return offer.sequence != self.unreadable_revision
        origin = peer_id_of(offer.origin)
        if self.rejection_reason(origin):
            return False
        if offer.kind not in ROLLOUT_KINDS:
            return True
        if self._tasks is None or offer.task in self._tasks.missing or not self._is_useful(offer):
            return False
        from_origin, through_neighbour = self._room(offer.kind, origin, neighbour, 1)
        return (
            len(beside) < through_neighbour
            and sum(one.origin == offer.origin for one in beside) < from_origin
        )

    def remember(self, group: Group | Success) -> bool:
        """Notes the group's texts. Returns False if they came before, even under another signature."""
        content = hashlib.sha256(
            pack([group.question.hash, sorted(one.texts for one in group.completions)])
        ).digest()
        is_new = content not in self._contents
        self._contents.setdefault(content)
        return is_new

    async def validate(self, envelope: Envelope, data: bytes, neighbour: str, age: int) -> Offer:
        if envelope.kind == MANIFEST:
            try:
                manifest = read_manifest(envelope)
            except Rejected:
                if is_the_swarms_own(envelope):
                    self.unreadable_revision = max(self.unreadable_revision, envelope.sequence)
                raise
            if self.is_missed(envelope.sequence):
                self._hooks.on_missed(envelope, data)
                raise Rejected(Reason.OTHER_RULES)
            self._on_manifest(manifest, envelope.origin)
            self._hooks.on_manifest(data)
            return offer_of(envelope.id)
        origin = peer_id_of(envelope.origin)
        self.admit_neighbour(origin)
        try:
            if envelope.kind == STATUS:
                status = Status.decode(envelope.payload, MAX_STATUS_BYTES)
                self._on_status(origin, status, envelope.sequence)
                self._hooks.on_status(origin, status, age)
                return offer_of(envelope.id, age=age)
            group = group_in(envelope)
        except Rejected as rejection:
            if rejection.reason is Reason.MALFORMED:
                self._note(origin, fault=True)
            raise
        verdict = await self._verdict(envelope.kind, origin, group, neighbour)
        if isinstance(verdict, Refuted):
            self._note(origin, fault=True)
        if not isinstance(verdict, Verified):
            self._refuse(origin, group, verdict.question, verdict.reason)
        if verdict.group.zero_variance and envelope.kind == GROUP:
            self._refuse(origin, group, verdict.group.question, Reason.ZERO_VARIANCE)
        if not self.remember(group):
            self._refuse(origin, group, verdict.group.question, Reason.DUPLICATE)
        self.quotas[envelope.kind].add(origin, neighbour)
        self._accept(group, verdict.group, data)
        self._hooks.on_group(verdict.group, neighbour)
        return offer_of(envelope.id, group, age)

    async def validate_archived(self, envelope: Envelope, data: bytes, neighbour: str) -> RolloutGroup:
        """Verifies a group from a peer's archive. A false one counts against that peer, not its origin."""
        origin = peer_id_of(envelope.origin)
        self.admit_neighbour(origin)
        try:
            group = group_in(envelope)
        except Rejected as rejection:
            self.blame(neighbour, rejection.reason)
            raise
        verdict = await self._verify(group, origin)
        if isinstance(verdict, Refuted):
            self._note(neighbour, fault=True)
        if not isinstance(verdict, Verified):
            self._refuse(origin, group, verdict.question, verdict.reason)
        if not self.remember(group):
            raise Rejected(Reason.DUPLICATE)
        self._accept(group, verdict.group, data)
        return verdict.group

    def _accept(self, sent: Group | Success, verified: RolloutGroup, envelope: bytes) -> None:
        self._note(str(verified.origin), fault=False)
        self._hooks.on_verdict(str(verified.origin), sent, verified.question, "accepted", verified.episodes)
        self.archive(verified, envelope)

    async def _verdict(self, kind: str, origin: str, group: Group | Success, neighbour: str) -> Verdict:
        is_known = self._tasks is not None and self._tasks.has(group.question.task)
        if is_known and min(self._room(kind, origin, neighbour, _CROSSING_EXCHANGES)) <= 0:
            return Unverifiable(Reason.OVER_SHARE)
        with self.quotas[kind].verifying(origin, neighbour):
            return await self._verify(group, origin)

    async def _verify(self, group: Group | Success, origin: str) -> Verdict:
        tasks, task = self._tasks, group.question.task
        # The rules changed after we asked for this group, and the new tasks are still loading.
        if tasks is None:
            return Unverifiable(Reason.OTHER_RULES)
        if not tasks.has(task):
            return Unverifiable(Reason.UNKNOWN_TASK)
        if not self._hooks.in_threads:
            return verify(group, tasks, origin)
        verdict: Verdict = await in_thread(
            verify, group, tasks, origin, limiter=self._one_thread_a_task[task]
        )
        return verdict if tasks is self._tasks else Unverifiable(Reason.OTHER_RULES)

    def _is_useful(self, offer: Offer) -> bool:
        if offer.kind == GROUP:
            return offer.reward not in (0, 1)
        skill = Skill(offer.task or "", offer.level or 0)
        return self.requests is None or leads(offer.reward or 0, self.requests.get(skill, 1))

    def _refuse(
        self, origin: str, group: Group | Success, question: Question | None, reason: Reason
    ) -> NoReturn:
        self._hooks.on_verdict(origin, group, question, reason.value, ())
        raise Rejected(reason)

    def _note(self, peer_id: str, fault: bool) -> None:
        if self._reputation:
            self._reputation.note(peer_id, fault)

    def _room(self, kind: str, origin: str, neighbour: str, slack: int) -> tuple[float, float]:
        is_new = self._reputation is not None and self._reputation.is_new(origin)
        return self.quotas[kind].room(origin, is_new, neighbour, trio.current_time(), slack)


def offer_of(item: ItemId, group: Group | Success | None = None, age: int = 0) -> Offer:
    if group is None:
        return Offer(**item._asdict(), age=age)
    if isinstance(group, Success):
        question = group.question
        return Offer(**item._asdict(), age=age, task=question.task, level=question.level, reward=group.rate)
    reward = fmean(completion.reward for completion in group.completions)
    if any(completion.score is not None for completion in group.completions):
        reward = 0.5  # a 0 or a 1 would say that its rewards are all equal
    return Offer(**item._asdict(), age=age, task=group.question.task, reward=reward)
