"""A swarm's tasks as one node uses them: drawing questions, and rebuilding those of peers."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from swarmnode.data.rows import BeingFetched, Unusable
from swarmnode.envs.catalog import open_task, select
from swarmnode.envs.dice import Dice
from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.held_out import held_out_keys, question_key
from swarmnode.envs.rewards.formats import format_of
from swarmnode.envs.rewards.judge import JudgedEnv, own_judge, settled
from swarmnode.envs.task import NoQuestion, Task
from swarmnode.envs.tools.toolbox import Toolbox, ToolEnv
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.identity import peer_id_of
from swarmnode.protocol.manifest import Manifest, TaskEntry
from swarmnode.protocol.messages import MAX_TURNS, QuestionRef
from swarmnode.protocol.rules import swarm_rules
from swarmnode.protocol.skills import Skill
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import Episode, Question, QuestionEnv, RolloutGroup, Turn

_SEEDS_TO_TRY = 500
_ROWS_SEARCHED_FOR_REPLIES = 20
_FAILURES_IN_A_ROW = 200  # so that a generator which fails on most seeds does not stop a node by chance


class TaskSet:
    """`selection` narrows what this node draws. Peers' groups may be on any task of the swarm."""

    def __init__(
        self,
        manifest: Manifest,
        selection: Sequence[str] = (),
        store: BlobStore | None = None,
        for_training: bool = True,
    ) -> None:
        self.manifest, self.rules = manifest, swarm_rules(manifest)
        self.format = format_of(manifest)
        self.trained_on: Container[bytes] = ()  # keys of questions that the model under test has seen
        self.teachers = frozenset(map(peer_id_of, manifest.teachers or ()))
        self.judges = frozenset(map(peer_id_of, manifest.judges or ()))
        self._judge = own_judge(store) if any(entry.rubric for entry in manifest.tasks) else None
        self._toolboxes: dict[str, Toolbox] = {}
        self.missing: dict[str, Unusable] = {}  # the tasks that this node lacks, each with the reason
        self._tasks: dict[str, Task] = {}
        entries = {entry.id: entry for entry in manifest.tasks}
        try:
            self.held_out_keys, has_all_files = held_out_keys(manifest.tasks, store), True
        except BeingFetched:
            self.held_out_keys, has_all_files = frozenset[bytes](), False
        for entry in entries.values():
            try:
                task = open_task(entry, store)
                if isinstance(task, FileTask):
                    task.held_out_elsewhere = self.held_out_keys
                    if for_training and not has_all_files:  # the missing file may hold out some of its rows
                        raise BeingFetched
                    if for_training and not task.can_train():
                        raise Unusable("all its rows are held out, so ask the organiser for more")
                if entry.rubric and not (self._judge or self.judges):
                    raise Unusable("it is scored by a judge, so add `--judge URL`")
                if entry.tools:
                    self._toolboxes[entry.id] = Toolbox(entry, task, store)
                self._tasks[entry.id] = task
            except Unusable as reason:
                self.missing[entry.id] = reason
        self._known = {name: entries[name] for name in self._tasks}
        wanted = select(selection, entries) if selection else entries.values()
        usable = [entry for entry in wanted if entry.id in self._known]
        # Without a judge, a node still learns from the groups of those that the manifest names.
        self.unjudged = [entry for entry in usable if entry.rubric and not self._judge]
        self.drawn = [entry for entry in usable if entry not in self.unjudged] or usable
        self.can_score = len(self.unjudged) < len(usable)
        self.max_turns = max((self._turns(entry) for entry in self.drawn), default=1)

    def draw(self, dice: Dice, count: int, skills: Mapping[Skill, float] | None = None) -> list[Question]:
        """Training questions. `skills` narrows them, and scales each level's chance within its task."""
        entries = [entry for entry in self.drawn if any(_level_weights(entry, skills))]
        weights = [entry.weight for entry in entries]
        return [self._training(dice.weighted(entries, weights), dice, skills) for _ in range(count)]

    def skills(self) -> list[Skill]:
        """Each task and level that this node draws, the most often drawn first."""
        chances = {
            Skill(entry.id, level): entry.weight * weight
            for entry in self.drawn
            for level, weight in zip(entry.levels, _level_weights(entry), strict=True)
        }
        return sorted(chances, key=lambda skill: -chances[skill])

    def held_out(self, per_task: int) -> list[Question]:
        """The same distinct questions on every call and every node. A longer list extends a shorter one.

        A small task gives fewer than `per_task`, and may give none.
        """
        return [question for entry in self.drawn for question in self._held_out(entry, per_task)]

    def validation_questions(self, per_task: int) -> list[Question]:
        """Like `held_out`, but for choosing the best weights, so a test file's rows are never among them."""
        found: list[Question] = []
        for entry in self.drawn:
            if isinstance(task := self._tasks[entry.id], FileTask):
                found += task.validation_rows(per_task, self.trained_on)
            else:
                found += self._held_out(entry, per_task)
        return found

    def is_set_aside(self, question: Question) -> bool:
        """Whether it is a validation row of any task. Unlike held-out questions, peers may share these."""
        return any(task.is_set_aside(question) for task in self._tasks.values() if isinstance(task, FileTask))

    def is_held_out(self, question: Question) -> bool:
        """Whether any task of the swarm holds it out, in any spelling, so that it may not be trained on."""
        keys = self.held_out_keys
        return question.held_out or bool(keys and question_key(question.text) in keys)

    def longest_question(self) -> int:
        """In characters, among a sample."""
        return max(map(self.prompt_length, self.draw(Dice("lengths"), 200)))

    def prompt_length(self, question: Question) -> int:
        before = self.format.prompt(question).messages[:-1]
        schemas = self._toolboxes[question.task].schemas if question.task in self._toolboxes else ()
        return len(question.text) + sum(map(len, [*schemas, *(message.content for message in before)]))

    def place(self, question: Question) -> str:
        task = self._tasks[question.task]
        return task.place(question) if isinstance(task, FileTask) else f"a question of {question.skill}"

    def files(self) -> list[FileTask]:
        return [task for entry in self.drawn if isinstance(task := self._tasks[entry.id], FileTask)]

    @property
    def has_only_files(self) -> bool:
        return len(self.files()) == len(self.drawn)

    @property
    def has_one_line_answers(self) -> bool:
        """Whether each reply to a file's row is its bare answer, and not reasoning, prose or code."""
        return self.format.is_one_line and all(task.has_plain_answers for task in self.files())

    def with_answers_to_imitate(self, name: str) -> FileTask | None:
        """The task, if it is a file whose rows give whole replies. With tools, they would lack the calls."""
        task = self._tasks[name]
        if not isinstance(task, FileTask) or name in self._toolboxes:
            return None
        rows = islice(task.rows_spread_evenly(), _ROWS_SEARCHED_FOR_REPLIES)
        return task if any(task.true_replies(row, self.format) for row in rows) else None

    def true_episode(self, task: FileTask, question: Question) -> Episode | None:
        """The episode that a row teaches. None if the row has no reply that earns the full reward."""
        for reply in task.true_replies(question, self.format):
            runner = self.start(question)
            with suppress(Unscorable):
                runner.step(Turn(reply, True))
                if (episode := runner.episode()).reward == 1:
                    return episode
        return None

    def has_successes(self, task: str) -> bool:
        """Whether a reward of 1 means a right answer. With reward functions or a judge it need not."""
        return task in self._tasks and self._tasks[task].has_successes

    def require_judge(self) -> None:
        """For commands that score every task, where a node would leave one out."""
        for entry in self.manifest.tasks:
            if entry.rubric and not self._judge:
                raise SwarmnodeError(f"{entry.id} is scored by a judge. Add --judge URL.")

    def task(self, name: str) -> Task:
        return self._tasks[name]

    def entry(self, name: str) -> TaskEntry:
        return self._known[name]

    def rebuild(self, ref: QuestionRef) -> Question:
        entry = self._known.get(ref.task)
        if entry is None or ref.version != entry.version or ref.level not in entry.levels:
            raise Rejected(Reason.UNKNOWN_TASK)
        try:
            question = self._tasks[ref.task].question(ref.level, ref.seed)
        except NoQuestion:
            # A user's generator may fail on this machine alone.
            raise Rejected(Reason.UNSCORABLE if entry.package else Reason.WRONG_QUESTION) from None
        if question.hash != ref.hash:
            raise Rejected(Reason.WRONG_QUESTION)
        if question.held_out:
            raise Rejected(Reason.HELD_OUT)
        if self.is_held_out(question):  # no fault for a generated one: its origin may still lack the file
            raise Rejected(Reason.HELD_OUT if entry.file else Reason.OTHER_RULES)
        return question

    def start(self, question: Question, verdict: float | None = None) -> EpisodeRunner:
        """On a rubric, a `verdict` stands in for that of this node's judge."""
        task, rubric, judge = self._tasks[question.task], self._known[question.task].rubric, self._judge
        env: QuestionEnv
        if not (rubric and isinstance(task, FileTask)):
            env = task.env(question, self.format)
        elif judge and verdict is None:
            asked = partial(judge.verdict, rubric, question.text, reference=task.reference(question))
            env = JudgedEnv(question, self.format, asked)
        else:
            env = JudgedEnv(question, self.format, lambda _: settled(verdict))
        toolbox = self._toolboxes.get(question.task)
        return EpisodeRunner(question, ToolEnv(env, toolbox) if toolbox else env)

    def score(self, question: Question, text: str, finished: bool) -> float:
        """The reward of an episode of this one turn. Raises Unscorable."""
        runner = self.start(question)
        runner.step(Turn(text, finished))
        return self.all_scored([runner.episode()])[0].reward

    def scored(self, group: Sequence[Episode]) -> list[Episode | None]:
        """A group's ended episodes with their final rewards, which reward functions give only now.

        An episode that they cannot score becomes None.
        """
        task = self._tasks[group[0].question.task] if group else None
        if isinstance(task, FileTask) and task.functions:
            return task.functions.scored(group, task.columns(group[0].question))
        return list(group)

    def all_scored(self, group: Sequence[Episode]) -> Sequence[Episode]:
        """Like `scored`, but it raises Unscorable unless each episode gets a reward."""
        task = self._tasks[group[0].question.task]
        if isinstance(task, FileTask) and task.functions:
            return task.functions.all_scored(group, task.columns(group[0].question))
        return group

    def has(self, task: str) -> bool:
        return task in self._tasks

    def covers(self, group: RolloutGroup) -> bool:
        """Whether it was scored under these rules, on a task that this node has."""
        return group.rules == self.rules and self.has(group.question.task)

    def _turns(self, entry: TaskEntry) -> int:
        return min(self._tasks[entry.id].max_turns + (entry.tools.max_calls if entry.tools else 0), MAX_TURNS)

    def _training(self, entry: TaskEntry, dice: Dice, skills: Mapping[Skill, float] | None) -> Question:
        if isinstance(task := self._tasks[entry.id], FileTask):
            return task.draw(dice)
        level = draw_level(entry, dice, skills)
        if question := self._search(entry, level, dice, held_out=False):
            return question
        raise SwarmnodeError(
            f"Level {level} of the task {entry.id} makes only held-out questions. Give it more variety."
        )

    def _held_out(self, entry: TaskEntry, count: int) -> list[Question]:
        if isinstance(task := self._tasks[entry.id], FileTask):
            return task.held_out(count, self.trained_on)
        dice, barren = Dice("held-out", entry.id), set()
        found: dict[bytes, Question] = {}
        for _ in range(20 * count):
            if (level := draw_level(entry, dice)) in barren:
                continue
            if question := self._search(entry, level, dice, held_out=True):
                found.setdefault(question.hash, question)
            else:
                barren.add(level)
            if len(found) == count:
                break
        return list(found.values())

    def _search(self, entry: TaskEntry, level: int, dice: Dice, held_out: bool) -> Question | None:
        for _ in range(_SEEDS_TO_TRY):
            question = any_question(entry, self._tasks[entry.id], level, dice)
            if question.held_out if held_out else not self.is_held_out(question):
                return question
        return None


def usable_tasks(manifest: Manifest, selection: Sequence[str], group_size: int, store: BlobStore) -> TaskSet:
    """Raises SwarmnodeError if the node could never train. It has none to draw while a file is on its way."""
    tasks = TaskSet(manifest, selection, store)
    if not tasks.drawn and not any(isinstance(reason, BeingFetched) for reason in tasks.missing.values()):
        lacking = "; ".join(f"for {name}, {reason}" for name, reason in tasks.missing.items())
        raise SwarmnodeError(f"This node has none of the tasks to train on: {lacking}.")
    if group_size > manifest.max_group_size:
        raise SwarmnodeError(
            f"This swarm takes groups of {manifest.max_group_size} at most. Lower --group-size."
        )
    return tasks


def any_question(entry: TaskEntry, task: Task, level: int, dice: Dice) -> Question:
    """From a generator, passing over the seeds on which it fails."""
    for _ in range(_FAILURES_IN_A_ROW):
        try:
            return task.question(level, dice.seed())
        except NoQuestion as failure:
            cause = failure
    raise SwarmnodeError(
        f"The task {entry.id} failed {_FAILURES_IN_A_ROW} times in a row: {cause}. Repair its generator."
    )


def draw_level(entry: TaskEntry, dice: Dice, skills: Mapping[Skill, float] | None = None) -> int:
    return dice.weighted(entry.levels, _level_weights(entry, skills))


def _level_weights(entry: TaskEntry, skills: Mapping[Skill, float] | None = None) -> list[float]:
    # Each level comes half as often as the one before, so that a weak model still finds signal.
    return [
        0.5**rank * (1 if skills is None else skills.get(Skill(entry.id, level), 0))
        for rank, level in enumerate(entry.levels)
    ]
