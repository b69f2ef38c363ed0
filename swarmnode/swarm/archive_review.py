"""Decides which archived groups are valid under the current rules, for catching up and for `dataset`."""

from enum import StrEnum

from swarmnode.envs.file_task import FileTask
from swarmnode.envs.held_out import question_key
from swarmnode.envs.task import NoQuestion
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import Unscorable
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import MAX_ENVELOPE_BYTES, Envelope
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.messages import QuestionRef
from swarmnode.protocol.rules import task_rules
from swarmnode.storage.archive import StoredGroup, Transcript
from swarmnode.swarm.verification import group_in, replay
from swarmnode.types import Message, Question, RolloutGroup


class LeftOut(StrEnum):
    """Why a group does not count. Each value completes the sentence "Left out 5 episodes ..."."""

    HELD_OUT = "of held-out questions"
    NOT_A_MEMBER = "of banned members, or of those who are not on the allow list"
    QUESTION_GONE = "of questions that the swarm no longer has, or now asks in another way"
    OTHER_RULES = "that were scored under earlier rules, and cannot be scored again here"


class ArchiveReview:
    def __init__(self, tasks: TaskSet, admission: Admission) -> None:
        """The store must hold all of the swarm's task files, or some held-out questions would be unknown."""
        self._tasks, self._admission = tasks, admission
        self._rules = {entry.id: task_rules(tasks.manifest, entry) for entry in tasks.manifest.tasks}
        self._rows_by_hash: dict[str, dict[bytes, int]] = {}

    def reason_to_leave_out(self, stored: StoredGroup) -> LeftOut | None:
        """Why a group is not valid today, or None if it is valid as stored."""
        keys = self._tasks.held_out_keys
        if keys and question_key(stored.question_text) in keys:
            return LeftOut.HELD_OUT
        if not self._admission.admits(stored.transcript.origin):
            return LeftOut.NOT_A_MEMBER
        if stored.transcript.task not in self._rules:
            return LeftOut.QUESTION_GONE
        return None if stored.rules == self._rules[stored.transcript.task] else LeftOut.OTHER_RULES

    def with_todays_rewards(self, stored: StoredGroup) -> Transcript | LeftOut:
        """The group with its current rewards.

        It is scored again if its task has changed, as by a corrected answer.
        """
        reason, tasks, earlier = self.reason_to_leave_out(stored), self._tasks, stored.transcript
        if reason is None:
            return earlier
        # Asking a judge again would cost money.
        if (
            reason is not LeftOut.OTHER_RULES
            or not tasks.has(earlier.task)
            or tasks.entry(earlier.task).rubric
        ):
            return reason
        sent = group_in(Envelope.decode(stored.envelope, MAX_ENVELOPE_BYTES))
        if (question := self._todays_question(sent.question)) is None:
            return LeftOut.QUESTION_GONE
        try:
            episodes = replay(sent.completions, question, tasks)
        except (Unscorable, Rejected):
            return LeftOut.OTHER_RULES
        group = RolloutGroup(question, episodes, origin=earlier.origin)
        today = Transcript.of(group, tasks.has_successes(earlier.task))
        is_asked_alike = (today.prompt, today.tools) == (earlier.prompt, earlier.tools)
        return today if is_asked_alike else LeftOut.QUESTION_GONE

    def with_true_spelling(self, stored: StoredGroup, group: Transcript) -> Transcript:
        """The group with each right one-line reply replaced by the file's own answer.

        The checks forgive case and markup, so a right reply may spell a label that does not exist.
        """
        tasks = self._tasks
        task = tasks.with_answers_to_imitate(group.task) if tasks.has(group.task) else None
        if not task or task.rows.check == "any":  # with several right answers, a reply's own choice stands
            return group
        sent = group_in(Envelope.decode(stored.envelope, MAX_ENVELOPE_BYTES))
        if (question := self._todays_question(sent.question)) is None:
            return group
        reply = {
            "messages": [Message("assistant", tasks.format.opening + tasks.format.write(question.answer))]
        }
        episodes = [one.model_copy(update=reply) if one.reward == 1 else one for one in group.episodes]
        return group.model_copy(update={"episodes": episodes})

    def _todays_question(self, ref: QuestionRef) -> Question | None:
        """The group's question in the current task, where its row may have moved within the file."""
        task, seed = self._tasks.task(ref.task), ref.seed
        if isinstance(task, FileTask):
            if ref.task not in self._rows_by_hash:
                self._rows_by_hash[ref.task] = {row.hash: row.seed for row in task.rows_spread_evenly()}
            if seed >= len(task.rows) or task.question(ref.level, seed).hash != ref.hash:
                seed = self._rows_by_hash[ref.task].get(ref.hash, 0)
        try:
            question = task.question(ref.level, seed)
        except NoQuestion:
            return None
        return question if question.hash == ref.hash else None
