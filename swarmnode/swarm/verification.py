"""Checking a peer's group against this node's own question and scorer."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass

from swarmnode.envs.task import Question
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Reason, Rejected, pack
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.messages import Completion, Group

_REMEMBERED_GROUPS = 8192
_REWARD_TOLERANCE = 1e-6


@dataclass(frozen=True)
class PeerGroup:
    """A group that passed. Its question and rewards were worked out here."""

    origin: str
    question: Question
    completions: tuple[Completion, ...]
    neighbour: str = ""  # who handed it over


def is_within_limits(group: Group, manifest: Manifest) -> bool:
    return len(group.completions) <= manifest.max_group_size and all(
        len(completion.text.encode()) <= manifest.max_completion_bytes for completion in group.completions
    )


class Admission:
    def __init__(self, tasks: TaskSet) -> None:
        self.tasks = tasks
        self._contents: OrderedDict[bytes, None] = OrderedDict()

    def admit(self, origin: str, group: Group, neighbour: str = "") -> PeerGroup:
        if not is_within_limits(group, self.tasks.manifest):
            raise Rejected(Reason.OVERSIZED)
        question = self.tasks.rebuild(group.question)
        scored = []
        for completion in group.completions:
            reward = self.tasks.score(question, completion.text, completion.finished)
            if abs(reward - completion.reward) > _REWARD_TOLERANCE:
                raise Rejected(Reason.FALSE_REWARD)
            scored.append(completion.model_copy(update={"reward": reward}))
        if Group(question=group.question, completions=tuple(scored)).flat:
            raise Rejected(Reason.FLAT)
        if not self.remember(group):
            raise Rejected(Reason.DUPLICATE)
        return PeerGroup(origin, question, tuple(scored), neighbour)

    def remember(self, group: Group) -> bool:
        """False if the same texts came before: signed anew, a copied group is still a replay."""
        texts = sorted(completion.text for completion in group.completions)
        content = hashlib.sha256(pack([group.question.hash, texts])).digest()
        if content in self._contents:
            return False
        self._contents[content] = None
        if len(self._contents) > _REMEMBERED_GROUPS:
            self._contents.popitem(last=False)
        return True
