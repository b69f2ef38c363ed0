"""A swarm's tasks as one node uses them: drawing questions, and rebuilding those of peers."""

import re
from collections.abc import Sequence

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.manifest import Manifest, TaskEntry
from swarmnode.protocol.messages import QuestionRef
from swarmnode.tasks.answers import ANSWER_FORMATS
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.starter import STARTER_TASKS
from swarmnode.tasks.task import Question

_SELECTION = re.compile(r"([^:]+)(?::(\d{1,4})(?:-(\d{1,4}))?)?")
_ALL_TASKS = "starter"


class TaskSet:
    """`selection` narrows what this node draws. Peers' groups may be on any task of the swarm."""

    def __init__(self, manifest: Manifest, selection: Sequence[str] = ()) -> None:
        self.manifest = manifest
        self.format = ANSWER_FORMATS[manifest.answer_format]
        self._known = {entry.id: entry for entry in manifest.tasks if _is_installed(entry)}
        self.missing = [entry.id for entry in manifest.tasks if entry.id not in self._known]
        self.drawn = self._select(selection) if selection else list(self._known.values())

    def draw(self, dice: Dice, count: int) -> list[Question]:
        """Training questions."""
        weights = [entry.weight for entry in self.drawn]
        return [_draw(dice.weighted(self.drawn, weights), dice, held_out=False) for _ in range(count)]

    def held_out(self, per_task: int) -> list[Question]:
        """The same distinct questions on every call and every node. A longer list extends a shorter one."""
        questions: list[Question] = []
        for entry in self.drawn:
            dice = Dice("held-out", entry.id)
            found: dict[bytes, Question] = {}
            for _ in range(20 * per_task):
                question = _draw(entry, dice, held_out=True)
                found.setdefault(question.hash, question)
                if len(found) == per_task:
                    break
            questions += found.values()
        return questions

    def longest_question(self) -> int:
        """In characters, among a sample."""
        return max(len(question.text) for question in self.draw(Dice("lengths"), 200))

    def rebuild(self, ref: QuestionRef) -> Question:
        entry = self._known.get(ref.task)
        if entry is None or ref.version != entry.version or ref.level not in entry.levels:
            raise Rejected(Reason.UNKNOWN_TASK)
        question = STARTER_TASKS[ref.task].question(ref.level, ref.seed)
        if question.hash != ref.hash:
            raise Rejected(Reason.WRONG_QUESTION)
        if question.held_out:
            raise Rejected(Reason.HELD_OUT)
        return question

    def _select(self, selection: Sequence[str]) -> list[TaskEntry]:
        chosen: dict[str, set[int]] = {}
        for text in selection:
            match = _SELECTION.fullmatch(text.lower())
            if not match or (match[1] != _ALL_TASKS and match[1] not in self._known):
                raise SwarmnodeError(
                    f"This swarm has no task {text!r}. Choose from {', '.join(self._known)}, "
                    f"or {_ALL_TASKS} for all; levels follow a colon, as in {_ALL_TASKS}:1-3."
                )
            for name in self._known if match[1] == _ALL_TASKS else [match[1]]:
                levels = self._known[name].levels
                wanted = set(range(int(match[2]), int(match[3] or match[2]) + 1) if match[2] else levels)
                if not wanted or not wanted <= set(levels):
                    raise SwarmnodeError(
                        f"{text!r} asks for levels that {name} lacks. Use {min(levels)}-{max(levels)}."
                    )
                chosen.setdefault(name, set()).update(wanted)
        return [
            self._known[name].model_copy(update={"levels": tuple(sorted(levels))})
            for name, levels in chosen.items()
        ]


def _is_installed(entry: TaskEntry) -> bool:
    task = STARTER_TASKS.get(entry.id)
    return task is not None and task.version == entry.version and set(entry.levels) <= set(task.levels)


def _draw(entry: TaskEntry, dice: Dice, held_out: bool) -> Question:
    # Each level comes half as often as the one before, so that a weak model still finds signal.
    level = dice.weighted(entry.levels, [0.5**rank for rank in range(len(entry.levels))])
    while True:
        question = STARTER_TASKS[entry.id].question(level, dice.seed())
        if question.held_out == held_out:
            return question
