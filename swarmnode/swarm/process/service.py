"""Runs the gossip member in the network process, and passes verified groups to the trainer."""

import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import RepeatedWarnings
from swarmnode.net.local_discovery import LocalDiscovery
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import Transport, Unreachable
from swarmnode.protocol.address import Contact, parse_peer
from swarmnode.protocol.envelope import ROLLOUT_KINDS, Envelope
from swarmnode.protocol.frames import rendezvous_key
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.names import nickname
from swarmnode.storage.home import Home
from swarmnode.storage.rollout_log import RolloutLog
from swarmnode.swarm.adapters.downloads import Downloads
from swarmnode.swarm.adapters.publisher import Publisher
from swarmnode.swarm.archiving import Archivist
from swarmnode.swarm.buffer import Demand, Fill
from swarmnode.swarm.member import Member
from swarmnode.swarm.organising.revisions import Revisions
from swarmnode.swarm.process.member_table import MemberTable
from swarmnode.swarm.process.messages import Report, Start
from swarmnode.swarm.process.task_transfer import TaskTransfer
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.validator import Hooks

log = logging.getLogger(__name__)

_REPORT_SECONDS, _SHOW_SECONDS, _SAVE_SECONDS = 1.0, 2.0, 10.0
# How many groups to fetch for roles that have no trainer.
_GROUPS_A_SECOND = {"seed": 64, "observe": 2, "visit": 0}
_BURST_SECONDS = 10
_UNWANTED_SECONDS = 300.0  # after this time, a group that nobody fetched stops holding back the next


class NetworkService:
    def __init__(self, start: Start, transport: Transport, send: Callable[[str, object], None]) -> None:
        settings, role, self._guarded = start.settings, start.role, start.guarded
        self._home, self._role, self._transport, self._send = Home(settings.home), role, transport, send
        self._files = SwarmFiles(self._home, str(settings.invite))
        invite, hub, self._state = self._files.invite, role in _GROUPS_A_SECOND, self._files.member_state()
        self._members = MemberTable(self._home, transport.peer_id, invite.swarm, hub)
        self._rollouts, is_member = RolloutLog(), role not in ("observe", "visit")
        self._rollouts.restore(self._home.path)
        self._publisher = Publisher(self._home, self._files, settings.publish) if is_member else None
        keeps = settings.archive and is_member
        archivist = Archivist(self._files.archive_file, settings.archive_bytes(role)) if keeps else None
        self._transfer = TaskTransfer(self._home.store, self._files.is_needed)
        self._revisions = Revisions(self._home, self._files)
        self._unsaved: bytes | None = None  # a manifest that the disk had no room for
        self._warnings = RepeatedWarnings(log)
        hooks = Hooks(
            lambda group, neighbour: send("group", (group, neighbour)),
            self._on_manifest,
            self._members.note,
            self._rollouts.note,
            self._tasks_for,
            self._chunk,
            archivist,
            self._revisions.is_missed,
            self._on_missed_manifest,
            in_threads=True,
        )
        self._member = Member(
            self._home.identity(), invite, transport, self._state, random.Random(), hooks, start.guarded, hub
        )
        self._addresses: list[str] = []
        self._max_relay = settings.max_relay
        self._member.describe = self._describe
        self._member.mesh.eager, self._member.is_silent = not is_member, role == "visit"
        if rate := settings.max_bandwidth:
            self._member.mesh.bandwidth = TokenBucket(rate, _BURST_SECONDS * rate)
        self._status: dict[str, Any] = {"name": settings.name or nickname(transport.peer_id), "role": role}
        self._status |= start.status
        self._member.mesh.meets_everyone = bool(self._status.get("team"))
        self._followed: bytes | None = None
        if not self._follow_stored() and (unsigned := self._files.manifest()):
            self._member.follow(unsigned)
        for address in (*settings.peer, *settings.relay):
            self._member.book.learn(parse_peer(address), named=True)
        rendezvous = rendezvous_key(invite.swarm, invite.secret)
        self._local = LocalDiscovery(rendezvous, transport.peer_id) if settings.local_discovery else None

    async def run(self, receive: Callable[[], Awaitable[Any]]) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._member.run)
                nursery.start_soon(self._transport.relay_for, self._member, self._max_relay)
                nursery.start_soon(self._keep_reporting)
                nursery.start_soon(
                    self._transfer.keep_fetching, self._member.mesh.fetch_chunk, self._on_task_file
                )
                nursery.start_soon(
                    Downloads(self._files.adapters).keep_fetching, self._member.mesh.fetch_chunk
                )
                if self._publisher:
                    nursery.start_soon(self._publisher.keep_publishing, self._publish_status)
                nursery.start_soon(self._keep_writing, self._write_dashboard_files, _SHOW_SECONDS)
                nursery.start_soon(self._keep_writing, self._save, _SAVE_SECONDS)
                while message := await receive():
                    await self._handle(*message)
                await self._publish_status()
                await self._member.mesh.say_farewell()
                nursery.cancel_scope.cancel()
        finally:
            _ignoring_disk_errors(self._save)
            _ignoring_disk_errors(self._write_dashboard_files)
            if self._addresses:
                self._report()
            if self._local:
                self._local.leave()

    async def _handle(self, kind: str, body: Any) -> None:
        if kind == "share":
            for group in body:
                self._member.share(group)
        elif kind == "demand" and self._role not in _GROUPS_A_SECOND:
            self._member.want(body)
        elif kind == "status":
            news = any(body.get(key) != self._status.get(key) for key in ("paused", "model", "team"))
            self._status |= body
            self._member.mesh.meets_everyone = bool(self._status.get("team"))
            if news:
                await self._publish_status()

    async def _publish_status(self) -> None:
        with suppress(Unreachable):  # the next attempt is only seconds away
            await self._member.publish_status()

    def _chunk(self, digest: bytes) -> bytes:
        return self._transfer.chunk(digest) or (self._publisher.chunk(digest) if self._publisher else b"")

    def _describe(self) -> dict[str, Any]:
        """The fields of our status record, without tasks and peers from the home's earlier swarms."""
        status, manifest = dict(self._status), self._member.validator.manifest
        tasks = {entry.id for entry in manifest.tasks} if manifest else set()
        solved = {
            task: max(0, round(time.time() - when))
            for task, when in status.get("solved", {}).items()
            if task in tasks
        }
        if "tasks" in status:
            status["tasks"] = {task: reward for task, reward in status["tasks"].items() if task in tasks}
        if "learned_from" in status:
            status["learned_from"] = {
                peer_id: count
                for peer_id, count in status["learned_from"].items()
                if peer_id in self._members or self._state.reputation.verified(peer_id)
            }
        adapter = self._publisher.card_hash if self._publisher else None
        team_best = self._publisher.team_score if self._publisher else None
        return status | {"solved": solved or None, "adapter": adapter, "team_best": team_best}

    def _on_manifest(self, data: bytes) -> None:
        try:
            self._files.save_if_newer(data)
        except OSError as error:
            self._unsaved = data
            self._warnings.warn(
                "The swarm's new rules cannot be stored in %s: %s.", self._home.path, error.strerror
            )
        else:
            self._followed, self._unsaved = data, None
            self._send("manifest", None)

    def _on_missed_manifest(self, envelope: Envelope, data: bytes) -> None:
        _ignoring_disk_errors(lambda: self._revisions.merge(envelope, data))  # it will be offered again
        if self._follow_stored():
            self._send("manifest", None)

    def _tasks_for(self, manifest: Manifest) -> TaskSet:
        self._transfer.follow(manifest)
        return TaskSet(manifest, (), self._home.store)

    def _on_task_file(self) -> None:
        self._followed = None  # so that the manifest is loaded again, now with this task

    def _follow_stored(self) -> bool:
        """Adopts the home's stored manifest if it has changed.

        The organiser's commands write it there directly.
        """
        if self._files.stored_manifest() == self._followed or not (data := self._files.signed_manifest()):
            return False
        self._followed = data
        self._member.follow_signed(data)
        return True

    async def _keep_reporting(self) -> None:
        while True:
            own = Contact(self._transport.peer_id, await self._transport.addresses())
            for contact in [*(self._local.meet(own) if self._local else ()), *self._transport.discovered()]:
                self._member.book.learn(contact)
            if self._unsaved:
                self._on_manifest(self._unsaved)
            elif self._follow_stored():
                self._send("manifest", None)
            if self._role in _GROUPS_A_SECOND:
                self._member.want(
                    Demand(dict.fromkeys(ROLLOUT_KINDS, Fill(_GROUPS_A_SECOND[self._role], {}, {})), None)
                )
            self._addresses = own.full_addresses()
            self._report()
            await trio.sleep(_REPORT_SECONDS)

    def _report(self) -> None:
        gossip, admission = self._member.gossip, self._member.validator.admission
        report = Report(
            addresses=self._addresses,
            peers=len(self._member.neighbours),
            distrusted=self._state.reputation.distrusted() if self._guarded else [],
            requests_by_peer=self._member.requests_by_peer(),
            must_upgrade=self._member.validator.unreadable_revision > (gossip.store.revision or -1),
            is_banned=self._member.is_banned,
            taught=self._members.taught,
            learners=self._members.learners,
            unfetched={
                kind: gossip.store.unfetched(kind, trio.current_time() - _UNWANTED_SECONDS)
                for kind in ROLLOUT_KINDS
            },
            given=gossip.given,
            rejected=gossip.rejected,
            teammates=self._members.teammates,
            outsiders=self._members.outsiders,
            daemon=self._transport.daemon,
            is_left_out=self._member.is_banned and self._transport.peer_id not in admission.banned,
            members=self._members.counts(admission),
            presence=self._members.presence(),
        )
        self._send("report", report)
        gossip.given = 0
        gossip.rejected.clear()

    async def _keep_writing(self, write: Callable[[], None], seconds: float) -> None:
        while True:
            await trio.sleep(seconds)
            _ignoring_disk_errors(write)

    def _write_dashboard_files(self) -> None:
        self._rollouts.write(self._home.path)
        self._members.write(self._member.validator, self._member.neighbours, self._state.reputation)

    def _save(self) -> None:
        self._files.save_member_state(self._member.state())


def _ignoring_disk_errors(write: Callable[[], None]) -> None:
    try:
        write()
    except OSError as error:
        log.debug("Could not write in the home: %s.", error.strerror)  # the trainer warns of a full disk
