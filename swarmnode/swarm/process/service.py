"""A real node's presence in its swarm: the member, tied to the home's files and to the trainer."""

import logging
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import astuple
from typing import Any

import trio

from swarmnode.config.settings import Settings
from swarmnode.envs.taskset import TaskSet
from swarmnode.net.local_discovery import LocalDiscovery
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import Transport
from swarmnode.protocol.address import Contact, parse_peer
from swarmnode.protocol.frames import rendezvous_key
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.messages import Group
from swarmnode.protocol.names import nickname
from swarmnode.storage.home import Home
from swarmnode.storage.rollout_log import RolloutLog
from swarmnode.swarm.buffer import Demand
from swarmnode.swarm.member import Member, Memory
from swarmnode.swarm.process.member_table import MemberTable
from swarmnode.swarm.process.task_transfer import TaskTransfer
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.validator import Hooks
from swarmnode.swarm.verification import PeerGroup

log = logging.getLogger(__name__)

_REPORT_SECONDS, _SHOW_SECONDS, _SAVE_SECONDS = 1.0, 2.0, 10.0
_GROUPS_A_SECOND = {"seed": 64, "observe": 2}  # these have no trainer to ask for groups
_BURST_SECONDS = 10


class NetworkService:
    def __init__(
        self, settings: Settings, role: str, transport: Transport, tell: Callable[[str, Any], None]
    ) -> None:
        self._home, self._role, self._transport, self._tell = Home(settings.home), role, transport, tell
        self._files = SwarmFiles(self._home, str(settings.invite))
        invite, hub = self._files.invite, role in _GROUPS_A_SECOND
        remembered, seen, self._reputation = self._files.peers()
        self._memory = Memory(self._files.sequence_numbers(), seen, self._reputation)
        if not settings.guarded:
            self._memory.reputation = None
        self._census, self._rollouts = MemberTable(self._home, transport.peer_id, hub), RolloutLog()
        self._transfer = TaskTransfer(self._home.store)
        hooks = Hooks(
            self._on_group,
            self._on_manifest,
            self._census.note,
            self._on_verdict,
            self._tasks_for,
            self._transfer.chunk,
            has_real_clock=True,
        )
        self._member = Member(
            self._home.identity(), invite, transport, self._memory, random.Random(), hooks, hub
        )
        self._member.describe = self._describe
        self._member.mesh.eager = role == "observe"
        if rate := settings.max_bandwidth:
            self._member.mesh.bandwidth = TokenBucket(rate, _BURST_SECONDS * rate)
        self._status: dict[str, Any] = {"name": settings.name or nickname(transport.peer_id), "role": role}
        self._followed: bytes | None = None
        if not self._follow_stored() and (unsigned := self._files.manifest()):
            self._member.follow(unsigned)
        for contact in remembered:
            self._member.book.learn(contact)
        for address in (*settings.peer, *settings.relay):
            self._member.book.learn(parse_peer(address), named=True)
        rendezvous = rendezvous_key(invite.swarm, invite.secret)
        self._nearby = LocalDiscovery(rendezvous, transport.peer_id) if settings.local_discovery else None

    async def run(self, next_order: Callable[[], Awaitable[Any]]) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._member.run)
                nursery.start_soon(self._keep_reporting)
                nursery.start_soon(
                    self._transfer.keep_fetching, self._member.mesh.fetch_chunk, self._on_task_file
                )
                nursery.start_soon(self._keep_writing, self._show, _SHOW_SECONDS)
                nursery.start_soon(self._keep_writing, self._save, _SAVE_SECONDS)
                while order := await next_order():
                    await self._obey(*order)
                nursery.cancel_scope.cancel()
        finally:
            _despite_the_disk(self._save)
            _despite_the_disk(self._show)
            self._tell_counts()
            if self._nearby:
                self._nearby.leave()

    async def _obey(self, kind: str, body: Any) -> None:
        if kind == "share":
            for fields in body:
                self._member.share(Group.from_fields(fields))
        elif kind == "demand" and self._role not in _GROUPS_A_SECOND:
            self._member.want(Demand(*body))
        elif kind == "status":
            news = any(body.get(key) != self._status.get(key) for key in ("paused", "model"))
            self._status |= body
            if news:
                await self._member.publish_status()

    def _describe(self) -> dict[str, Any]:
        solved = {
            task: max(0, round(time.time() - when)) for task, when in self._status.get("solved", {}).items()
        }
        return self._status | {"solved": solved or None}

    def _on_group(self, group: PeerGroup) -> None:
        completions = [one.model_dump() for one in group.completions]
        self._tell("group", [group.origin, astuple(group.question), completions, group.neighbour])

    def _on_verdict(self, origin: str, group: Group, verdict: str) -> None:
        self._rollouts.note(origin, group, verdict, time.time())

    def _on_manifest(self, data: bytes) -> None:
        self._followed = data
        self._files.save_manifest(data)
        self._tell("manifest", None)

    def _tasks_for(self, manifest: Manifest) -> TaskSet:
        self._transfer.follow(manifest)
        return TaskSet(manifest, (), self._home.store)

    def _on_task_file(self) -> None:
        self._followed = None  # so that the manifest is taken up anew, with this task

    def _follow_stored(self) -> bool:
        """The organiser's commands write a new manifest straight into the home."""
        if self._files.stored_manifest() == self._followed or not (data := self._files.signed_manifest()):
            return False
        self._followed = data
        self._member.follow_signed(data)
        return True

    async def _keep_reporting(self) -> None:
        while True:
            own = Contact(self._transport.peer_id, await self._transport.addresses())
            for contact in [*(self._nearby.meet(own) if self._nearby else ()), *self._transport.discovered()]:
                self._member.book.learn(contact)
            if self._follow_stored():
                self._tell("manifest", None)
            if self._role in _GROUPS_A_SECOND:
                self._member.want(Demand(_GROUPS_A_SECOND[self._role], {}, {}))
            self._tell_counts()
            peers = len(self._member.book.alive(trio.current_time()))
            banned = self._reputation.distrusted() if self._memory.reputation else []
            self._tell("report", {"addresses": own.full_addresses(), "peers": peers, "banned": banned})
            await trio.sleep(_REPORT_SECONDS)

    def _tell_counts(self) -> None:
        gossip = self._member.gossip
        self._tell("counts", [gossip.given, dict(gossip.rejected)])
        gossip.given = 0
        gossip.rejected.clear()

    async def _keep_writing(self, write: Callable[[], None], seconds: float) -> None:
        while True:
            await trio.sleep(seconds)
            _despite_the_disk(write)

    def _show(self) -> None:
        if admission := self._member.judge.admission:
            self._census.swarm = admission.tasks.manifest.name
            self._rollouts.write(self._home.path, admission.tasks)
        self._census.write(set(self._member.book.alive(trio.current_time())), self._reputation)

    def _save(self) -> None:
        self._files.save_peers(self._member.book.worth_remembering(), self._memory.seen, self._reputation)


def _despite_the_disk(write: Callable[[], None]) -> None:
    try:
        write()
    except OSError as error:
        log.debug("Could not write in the home: %s.", error.strerror)  # the trainer warns of a full disk
