"""A member's archive: it keeps what the member has verified, and answers those who are catching up."""

import logging
from contextlib import closing
from itertools import accumulate, product
from pathlib import Path

from cachetools import LRUCache

from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import RepeatedWarnings, SwarmnodeError
from swarmnode.protocol.archive import ArchivePage, ArchiveQuery
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import MAX_ENVELOPE_BYTES, Envelope
from swarmnode.protocol.frames import ENVELOPE_BYTES_PER_TURN
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.messages import Status
from swarmnode.protocol.rules import CHECKS_VERSION, task_rules
from swarmnode.protocol.skills import Skill, rates_from_wire
from swarmnode.storage.archive import Archive
from swarmnode.swarm.archive_review import ArchiveReview
from swarmnode.swarm.verification import Verified, group_in, verify
from swarmnode.types import Demonstration, RolloutGroup

log = logging.getLogger(__name__)

_ORIGINS = 4096


class Archivist:
    """Writes and serves the archive.

    A damaged file or a full disk gives a warning, and never stops the node.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.episodes: int | None = None  # None if the archive could not be opened
        # Each origin's claimed success rates, by skill or task.
        self._rates = LRUCache[str, dict[str, float]](_ORIGINS)
        # The rules and skills of each origin's groups.
        self._given = LRUCache[str, set[tuple[bytes, Skill]]](_ORIGINS)
        self._warnings = RepeatedWarnings(log)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._archive = Archive(path, max_bytes)
            self.episodes = self._archive.episodes()
        except SwarmnodeError as error:
            log.warning("%s This node goes on without an archive.", error)

    def note_status(self, origin: str, status: Status) -> None:
        """Updates the archived success rates of this origin, which can still rise after its last group."""
        self._rates[origin] = (status.tasks or {}) | (status.failing or {})
        if given := self._given.get(origin):
            try:
                rates = {(rules, str(skill)): self._claimed(origin, skill) for rules, skill in given}
                self._archive.claim(origin, rates)
            except SwarmnodeError as error:
                self._warnings.warn("A member's success rates were not archived. %s", error)

    def _claimed(self, origin: str, skill: Skill) -> float | None:
        claimed = self._rates.get(origin, {})
        return claimed.get(str(skill), claimed.get(skill.task))

    def keep(self, group: RolloutGroup, envelope: bytes, tasks: TaskSet) -> None:
        question = group.question
        if self.episodes is None or tasks.is_held_out(question) or not tasks.has(question.task):
            return
        has_successes = tasks.has_successes(question.task)
        if group.zero_variance and not (has_successes and group.rewards[0] >= 1):
            return
        rate = self._claimed(str(group.origin), question.skill)
        if isinstance(group, Demonstration):
            rate = group.success_rate or rate
        try:
            rules = task_rules(tasks.manifest, tasks.entry(question.task))
            self._archive.add(group, envelope, rules, has_successes, rate)
            self._given.setdefault(str(group.origin), set()).add((rules, question.skill))
            self.episodes = self._archive.episodes()
        except SwarmnodeError as error:
            self._warnings.warn("A group was not archived. %s", error)

    def page(self, query: ArchiveQuery, tasks: TaskSet, admission: Admission) -> ArchivePage:
        if self.episodes is None:
            return ArchivePage()
        entries = {entry.id: entry for entry in tasks.manifest.tasks}
        skills = {
            (task_rules(tasks.manifest, entry), str(skill)): rate
            for skill, rate in rates_from_wire(query.failing).items()
            if (entry := entries.get(skill.task))
        }
        try:
            ahead = self._archive.ahead_of(skills)
            found = self._archive.solved(ahead, query.after, query.count)
        except SwarmnodeError as error:
            self._warnings.warn("A member's request was not answered. %s", error)
            return ArchivePage()
        sizes = accumulate(len(one.envelope) for one in found)
        fitting = [one for one, size in zip(found, sizes, strict=True) if size <= ENVELOPE_BYTES_PER_TURN]
        is_end, review = len(fitting) == len(found) < query.count, ArchiveReview(tasks, admission)
        return ArchivePage(
            envelopes=tuple(one.envelope for one in fitting if not review.reason_to_leave_out(one)),
            rates=dict(ahead.values()),
            last=None if is_end else fitting[-1].key,
        )

    def verify_by_todays_checks(self, tasks: TaskSet) -> None:
        """Verifies groups that earlier answer checks scored, so that the valid ones can be served.

        It may take minutes, so call it in a thread.
        """
        if self.episodes is None:
            return
        try:
            with closing(Archive(self._archive.path)) as archive:  # a connection belongs to one thread
                for entry, version in product(tasks.manifest.tasks, range(1, CHECKS_VERSION)):
                    earlier, today = (
                        task_rules(tasks.manifest, entry, version),
                        task_rules(tasks.manifest, entry),
                    )
                    for stored in archive.groups(earlier) if earlier != today else ():
                        sent = group_in(Envelope.decode(stored.envelope, MAX_ENVELOPE_BYTES))
                        if isinstance(verify(sent, tasks), Verified):
                            archive.move(stored.key, today)
        except (SwarmnodeError, Rejected) as error:
            self._warnings.warn("Some earlier groups of the archive cannot be served. %s", error)
