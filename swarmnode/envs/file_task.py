"""A task whose questions are the rows of a stored file. A question's seed is its row, from 0."""

import math
from array import array
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from pydantic import JsonValue

from swarmnode.data.answers.answer_values import read_text
from swarmnode.data.answers.markup import plain
from swarmnode.data.columns import normalized
from swarmnode.data.rows import Extras, Rows
from swarmnode.envs.code.env import CodeEnv, write_code
from swarmnode.envs.dice import Dice
from swarmnode.envs.held_out import held_out_keys_of_task, question_key
from swarmnode.envs.rewards.checks import Check
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.rewards.functions import RewardFunctions
from swarmnode.envs.task import NoQuestion, Task
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.types import HELD_OUT_ONE_IN, Prompt, Question, QuestionEnv, Step

_REFERENCES = ("reference", "referenceanswer", "answer")
_TRIES = 32
_TEXT_CHECKS = ("exact", "text", "cased")
_ROWS_SAMPLED = 2000
_LONGEST_LINE = 200  # characters; a longer answer is prose
_MOST_VALIDATION_ROWS = 200
_GOLDEN_MILLIONTHS = 618_034  # the golden ratio's fraction; a stride of this share spreads rows evenly


class FileTask(Task):
    """A task made of a file's rows. If there is a test file, its rows are numbered after the others."""

    def __init__(
        self, entry: TaskEntry, rows: Rows, test: Rows | None = None, functions: RewardFunctions | None = None
    ) -> None:
        self.rows, self.test, self.functions, self._entry = rows, test, functions, entry
        self.has_plain_answers = rows.check not in ("reward", "code")
        self.has_successes = rows.check != "reward"
        self.required_format = None if self.has_plain_answers else "free"
        # The keys of questions that any of the swarm's tasks holds out. Set this before the first draw.
        self.held_out_elsewhere: frozenset[bytes] = frozenset()

    def question(self, level: int, seed: int) -> Question:
        rows, row = self._locate(seed)
        if row >= len(rows):
            raise NoQuestion(f"it has {len(rows)} rows")
        text, answers = rows.read(row)
        answer = answers[0] if answers else ""
        # Every check reads a line break as a space, and the short formats allow only one line.
        if self.has_plain_answers:
            answer = answer.replace("\n", " ")
        is_test = None if self.test is None else question_key(text) in self._held_out_keys
        entry = self._entry
        return Question(entry.id, entry.version, level, seed, text, answer, rows.extras(row).context, is_test)

    def check(self, question: Question, given: str) -> float:
        rows, row = self._locate(question.seed)
        return float(Check(rows.check, question.text, rows.tolerance).accepts(rows.read(row)[1], given))

    def env(self, question: Question, format: AnswerFormat) -> QuestionEnv:
        if self.functions:
            return _RewardEnv(question, format)
        if self._entry.sandbox and (tests := self.extras(question).tests):
            return CodeEnv(question, format, tests, self._entry.sandbox)
        return super().env(question, format)

    def columns(self, question: Question) -> dict[str, JsonValue]:
        """What reward functions get beside the completions. `prompt` is as the file has it."""
        return {"prompt": question.text} | self.extras(question).columns

    def write(self, answer: str, format: AnswerFormat) -> str:
        return write_code(answer, format) if self.rows.check == "code" else format.write(answer)

    def true_replies(self, question: Question, format: AnswerFormat) -> list[str]:
        """The replies that the row could teach, the most natural first. They have not been scored.

        Where the model should reason first, a bare answer would teach it not to, so only a worked solution
        will do.
        """
        rows, row = self._locate(question.seed)
        answers, working = rows.read(row)[1], rows.extras(row).working
        if not answers:
            return []
        if not self.has_plain_answers:
            return [] if format.thinking else [self.write(answers[0], format)]
        ending = format.write(question.answer)
        if not format.asks_for_reasoning:
            return [ending if format.is_one_line else answers[0]]
        if not working:
            return []
        both = f"{working}\n{ending}"
        return [working, both] if "\\boxed" in working and not format.thinking else [both]

    def reference(self, question: Question) -> str:
        """The row's reference answer for a judge, or "" if the row has none."""
        columns = {normalized(name): cell for name, cell in self.extras(question).columns.items()}
        return next((str(columns[name]) for name in _REFERENCES if columns.get(name) is not None), "")

    def documents(self) -> Iterator[str]:
        for rows in filter(None, (self.rows, self.test)):
            for row in range(len(rows)):
                yield from rows.extras(row).documents

    def rows_spread_evenly(self, of_test: bool = False) -> Iterator[Question]:
        """Every row once, in an order whose beginning covers even a sorted file evenly."""
        first, count = (len(self.rows), len(self.test)) if of_test and self.test else (0, len(self.rows))
        stride = _even_stride(count)
        return (self.question(self._entry.levels[0], first + step * stride % count) for step in range(count))

    def row_at(self, position: int) -> Question:
        """The row at this position in the order of `rows_spread_evenly`, which repeats after the last row."""
        return self.question(self._entry.levels[0], position * _even_stride(len(self.rows)) % len(self.rows))

    def can_train(self) -> bool:
        return any(map(self.is_for_training, self.rows_spread_evenly()))

    def is_for_training(self, question: Question) -> bool:
        """False for a held-out or validation row, and for a row that repeats one in any spelling."""
        return not (self.repeats_held_out(question) or self.is_set_aside(question))

    def repeats_held_out(self, question: Question) -> bool:
        key = question_key(question.text)
        return key in self._held_out_keys or key in self.held_out_elsewhere

    def held_out(self, count: int, trained_on: Container[bytes] = ()) -> list[Question]:
        """Up to `count` distinct held-out questions whose keys are not in `trained_on`."""
        return list(islice(self._distinct_held_out(trained_on), count))

    def validation_rows(self, count: int, trained_on: Container[bytes] = ()) -> list[Question]:
        """Up to `count` questions on which a node may choose its best weights. None is from a test file."""
        if self.test is None:
            return self.held_out(count, trained_on)
        return [question for key, question in self._set_aside.items() if key not in trained_on][:count]

    def is_set_aside(self, question: Question) -> bool:
        """Whether a training row is kept for validation, because the held-out rows are a test file's."""
        return bool(self._set_aside) and question_key(question.text) in self._set_aside

    def draw(self, dice: Dice) -> Question:
        """A random training question. Call it only if `can_train()` is true."""
        level = self._entry.levels[0]
        for _ in range(_TRIES):
            if self.is_for_training(question := self.question(level, dice.below(len(self.rows)))):
                return question
        return self.question(level, dice.choice(self._training_rows))

    def place(self, question: Question) -> str:
        """Names the question's row for a message, counting from 1."""
        file, row = self.source_row(question)
        return f"{'row' if file == 'train' else 'test row'} {row + 1} of {self._entry.id}"

    def source_row(self, question: Question) -> tuple[str, int]:
        """Which file has the question, "train" or "test", and its row there, counted from 0."""
        rows, row = self._locate(question.seed)
        return "train" if rows is self.rows else "test", rows.row_in_source(row)

    @cached_property
    def has_labels(self) -> bool:
        """Whether the answers are labels: text, of which each value comes back in three rows on average."""
        answers = self._sampled_answers
        return self.rows.check in (*_TEXT_CHECKS, "choice") and 3 * len(set(answers)) <= len(answers)

    def labels(self) -> list[str]:
        """A classification file's labels, in alphabetical order. Empty for any other file."""
        if not (self.has_labels and self.rows.check in _TEXT_CHECKS) or self.has_prose:
            return []
        counts = Counter(answer for row in range(len(self.rows)) for answer in self.rows.read(row)[1])
        found: dict[object, str] = {}
        for answer, _ in counts.most_common():  # of spellings that the check takes as equal, the commonest
            found.setdefault(read_text(plain(answer)) if self.rows.check == "text" else answer, answer)
        return sorted(found.values()) if len(found) > 1 else []

    @cached_property
    def has_prose(self) -> bool:
        """Whether a tenth of the answers are too long for one line, as a chat's replies are."""
        answers = self._sampled_answers
        long = sum("\n" in answer or len(answer) > _LONGEST_LINE for answer in answers)
        return self.rows.check in _TEXT_CHECKS and 10 * long >= len(answers) > 0

    @cached_property
    def _sampled_answers(self) -> list[str]:
        rows = (question.seed for question in islice(self.rows_spread_evenly(), _ROWS_SAMPLED))
        return [answer for row in rows for answer in self.rows.read(row)[1][:1]]

    @cached_property
    def _set_aside(self) -> dict[bytes, Question]:
        """With a test file: a tenth of the training rows, or 200 of a large file, by their keys."""
        if self.test is None:
            return {}
        rows = (one for one in self.rows_spread_evenly() if not self.repeats_held_out(one))
        chosen = list(islice(rows, HELD_OUT_ONE_IN * _MOST_VALIDATION_ROWS))
        return {question_key(one.text): one for one in chosen[: len(chosen) // HELD_OUT_ONE_IN]}

    def extras(self, question: Question) -> Extras:
        rows, row = self._locate(question.seed)
        return rows.extras(row)

    def _locate(self, seed: int) -> tuple[Rows, int]:
        return (
            (self.test, seed - len(self.rows)) if self.test and seed >= len(self.rows) else (self.rows, seed)
        )

    def _distinct_held_out(self, trained_on: Container[bytes]) -> Iterator[Question]:
        seen: set[bytes] = set()
        for question in self.rows_spread_evenly(of_test=True):
            if question.held_out and question.hash not in seen:
                seen.add(question.hash)
                if question_key(question.text) not in trained_on:
                    yield question

    @cached_property
    def _held_out_keys(self) -> frozenset[bytes]:
        return held_out_keys_of_task(self.rows, self.test)

    @cached_property
    def _training_rows(self) -> "array[int]":
        return array(
            "I", (question.seed for question in self.rows_spread_evenly() if self.is_for_training(question))
        )


def _even_stride(count: int) -> int:
    """A step that visits each of `count` rows once, and keeps neighbouring visits far apart."""
    stride = count * _GOLDEN_MILLIONTHS // 10**6
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride


@dataclass(frozen=True)
class _RewardEnv:
    """Gives no reward: reward functions score a whole group, once its episodes have ended."""

    question: Question
    format: AnswerFormat
    scores_unfinished = True  # as in TRL; if rewards are negative, a 0 would reward being cut off

    def reset(self, seed: int) -> Prompt:
        return self.format.prompt(self.question)

    def step(self, text: str) -> Step:
        return Step({})
