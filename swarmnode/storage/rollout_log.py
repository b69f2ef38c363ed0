"""The newest groups that a node has seen, with its verdicts, for people to browse."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from swarmnode.protocol.messages import Completion, Group, Success
from swarmnode.storage.files import Damaged, parse_entries, read_record, write_record
from swarmnode.storage.records import LoggedCompletion, LoggedGroup, LoggedMessage
from swarmnode.types import Episode, Message, Question, Turn

ROLLOUTS_FILE = "rollouts.json"
_KEPT, _COMPLETIONS, _CHARACTERS = 100, 16, 2000


class RolloutLog:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._groups: deque[LoggedGroup] = deque(maxlen=_KEPT)
        self._changed = False

    def restore(self, folder: Path) -> None:
        with suppress(Damaged, TypeError):  # it is only for browsing, and fills again
            self._groups.extend(as_rollouts(read_record(folder / ROLLOUTS_FILE) or {}))

    def note(
        self,
        origin: str,
        group: Group | Success,
        question: Question | None,
        verdict: str,
        episodes: Sequence[Episode] = (),
    ) -> None:
        played = {(*(turn.text for turn in one.turns), one.turns[-1].finished): one for one in episodes}
        completions = [_logged(one, played.get((*one.texts, one.finished))) for one in group.completions]
        logged = LoggedGroup(
            time=self._clock(),
            origin=origin,
            task=group.question.task,
            level=group.question.level,
            question=question.text[:_CHARACTERS] if question else None,
            completions=completions[:_COMPLETIONS],
            size=len(completions),
            mean_reward=sum(one.reward / len(completions) for one in completions),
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


def as_rollouts(record: dict[str, Any]) -> list[LoggedGroup]:
    return parse_entries(LoggedGroup, record.get("groups", ()))


def _logged(sent: Completion, played: Episode | None) -> LoggedCompletion:
    turns = played.turns if played else [Turn(text, True) for text in sent.texts]
    chat = [message for turn in turns for message in (Message("assistant", turn.text), *turn.observation)]
    logged = LoggedCompletion(
        text="\n".join(sent.texts)[:_CHARACTERS],
        finished=sent.finished,
        reward=played.reward if played else sent.claimed,
    )
    if len(chat) > 1:
        most = 2 * _CHARACTERS // len(chat)
        logged.messages = [LoggedMessage(role=role, content=_shortened(text, most)) for role, text in chat]
    return logged


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\N{HORIZONTAL ELLIPSIS}"
