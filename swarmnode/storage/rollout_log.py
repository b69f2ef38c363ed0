"""The newest groups that a node has seen, with its verdicts, for people to browse."""

from collections import deque
from pathlib import Path
from typing import Any

from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.messages import Group
from swarmnode.storage.files import write_record

ROLLOUTS_FILE = "rollouts.json"
_KEPT, _COMPLETIONS, _CHARACTERS = 100, 16, 2000


class RolloutLog:
    def __init__(self) -> None:
        self._groups: deque[dict[str, Any]] = deque(maxlen=_KEPT)
        self._changed = False

    def note(self, origin: str, group: Group, verdict: str, now: float) -> None:
        completions = [
            {"text": one.text[:_CHARACTERS], "finished": one.finished, "reward": one.reward}
            for one in group.completions[:_COMPLETIONS]
        ]
        self._groups.append(
            {
                "time": now,
                "origin": origin,
                "ref": group.question,
                "completions": completions,
                "verdict": verdict,
            }
        )
        self._changed = True

    def write(self, folder: Path, tasks: TaskSet) -> None:
        """Questions are rebuilt only now, since most groups of a busy hub are never shown."""
        if not self._changed:
            return
        for group in self._groups:
            if ref := group.pop("ref", None):
                group |= {"task": ref.task, "level": ref.level, "question": None}
                try:
                    group["question"] = tasks.rebuild(ref).text[:_CHARACTERS]
                except Rejected:
                    continue
        write_record(folder / ROLLOUTS_FILE, {"groups": list(self._groups)}, durable=False)
        self._changed = False
