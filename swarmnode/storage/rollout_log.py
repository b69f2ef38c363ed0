"""The newest groups that a node has seen, with its verdicts, for people to browse."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from swarmnode.protocol.messages import Group, Success
from swarmnode.storage.files import write_record
from swarmnode.storage.records import LoggedCompletion, LoggedGroup
from swarmnode.types import Question

ROLLOUTS_FILE = "rollouts.json"
_KEPT, _COMPLETIONS, _CHARACTERS = 100, 16, 2000


class RolloutLog:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._groups: deque[LoggedGroup] = deque(maxlen=_KEPT)
        self._changed = False

    def note(self, origin: str, group: Group | Success, question: Question | None, verdict: str) -> None:
        completions = [
            LoggedCompletion(
                text="\n".join(one.texts)[:_CHARACTERS], finished=one.finished, reward=one.claimed
            )
            for one in group.completions[:_COMPLETIONS]
        ]
        logged = LoggedGroup(
            time=self._clock(),
            origin=origin,
            task=group.question.task,
            level=group.question.level,
            question=question.text[:_CHARACTERS] if question else None,
            completions=completions,
            verdict=verdict,
        )
        self._groups.append(logged)
        self._changed = True

    def write(self, folder: Path) -> None:
        if self._changed:
            write_record(
                folder / ROLLOUTS_FILE, {"groups": [one.as_json() for one in self._groups]}, durable=False
            )
            self._changed = False
