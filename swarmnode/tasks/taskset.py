"""A swarm's tasks as one node uses them: drawing questions, and rebuilding those of peers."""

from collections.abc import Sequence

from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.manifest import Manifest, TaskEntry
from swarmnode.protocol.messages import QuestionRef
from swarmnode.tasks.answers import ANSWER_FORMATS
from swarmnode.tasks.catalog import built_in, select
from swarmnode.tasks.dice import Dice
from swarmnode.tasks.task import Question


class TaskSet:
    """`selection` narrows what this node draws. Peers' groups may be on any task of the swarm."""

    def __init__(self, manifest: Manifest, selection: Sequence[str] = ()) -> None:
        self.manifest = manifest
        self.format = ANSWER_FORMATS[manifest.answer_format]
        self._tasks = {entry.id: task for entry in manifest.tasks if (task := built_in(entry))}
        self._known = {entry.id: entry for entry in manifest.tasks if entry.id in self._tasks}
        self.missing = [entry.id for entry in manifest.tasks if entry.id not in self._known]
        self.drawn = select(selection, self._known) if selection else list(self._known.values())

    def draw(self, dice: Dice, count: int) -> list[Question]:
        """Training questions."""
        weights = [entry.weight for entry in self.drawn]
        return [self._draw(dice.weighted(self.drawn, weights), dice, held_out=False) for _ in range(count)]

    def held_out(self, per_task: int) -> list[Question]:
        """The same distinct questions on every call and every node. A longer list extends a shorter one."""
        questions: list[Question] = []
        for entry in self.drawn:
            dice = Dice("held-out", entry.id)
            found: dict[bytes, Question] = {}
            for _ in range(20 * per_task):
                question = self._draw(entry, dice, held_out=True)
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
        question = self._tasks[ref.task].question(ref.level, ref.seed)
        if question.hash != ref.hash:
            raise Rejected(Reason.WRONG_QUESTION)
        if question.held_out:
            raise Rejected(Reason.HELD_OUT)
        return question

    def score(self, question: Question, text: str, finished: bool) -> float:
        """A completion that was cut off, or has no answer where the format puts it, scores 0."""
        given = self.format.extract(text) if finished else None
        return 0.0 if given is None else self._tasks[question.task].check(question, given)

    def _draw(self, entry: TaskEntry, dice: Dice, held_out: bool) -> Question:
        # Each level comes half as often as the one before, so that a weak model still finds signal.
        level = dice.weighted(entry.levels, [0.5**rank for rank in range(len(entry.levels))])
        while True:
            question = self._tasks[entry.id].question(level, dice.seed())
            if question.held_out == held_out:
                return question
