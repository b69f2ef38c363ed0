"""Finding the question, the answer and any choices among a file's columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from swarmnode.data.import_state import (
    MAX_COLUMNS,
    TOO_MANY_COLUMNS,
    BadRow,
    Cells,
    ImportState,
    Number,
    quoted_excerpt,
)

_CHATS = ("messages", "conversation", "conversations")
# Groups of names, in order of preference. Two matches in one group are an error.
_DEFAULT_NAMES = {
    "question": (
        ("prompt",),  # as in TRL, where `map` leaves the old column beside it
        ("question", "questions", "problem", "questioncontent"),
        (*_CHATS, "instruction", "query"),
        ("input",),
    ),
    "answer": (
        ("answernumber",),  # MGSM's, whose `answer` is a worked solution or empty
        ("answer", "answers", "finalanswer", "correctanswer", "answerkey", "groundtruth", "target"),
        ("solution",),
        ("rewardmodel",),  # verl's column, which holds `ground_truth`
        ("output", "response", "completion", "label"),
        ("correct",),  # AQuA's
    ),
}
# A classification file has a column of texts. Its labels may then have these names too, in groups as above.
TEXT_COLUMNS = ("text", "sentence", "utterance", "review", "message", "comment", "tweet")
_LABELS = (*_DEFAULT_NAMES["answer"], ("category", "class", "intent", "sentiment", "topic"))
_SPELT_LABELS = ("labeltext", "labelname")  # beside a column `label` of numbers
_SOLUTIONS = ("solution", "steps", "rationale", "reasoning", "chainofthought")
TEST_COLUMNS = (
    "tests",
    "testlist",
    "testcases",
    "inputoutput",
    "test",
    "publictests",
    "privatetests",
    "generatedtests",
    "publictestcases",
    "privatetestcases",
    "outputs",
)
SURELY_TESTS = {*TEST_COLUMNS, "entrypoint"} - {
    "test",
    "outputs",
}  # a column `test` alone may only mark the held-out rows
_CODE_QUESTIONS = ("text", "description", "task")
_DOCUMENTS = ("documents", "document", "context", "contexts", "passages", "passage", "paragraphs")
# Columns with a part of the question: what it is about, which comes first, and an instruction's input.
_BEFORE_QUESTION = ("body", "context", "passage", "paragraph", "story", "article")
_FIELD = re.compile(r"\{([^{}]+)\}")
_PADDING = re.compile(r"[\s_\ufeff\u200b-]+")


class NoColumn(BadRow):
    """The question or answer column is missing, so these names may not be the header."""


@dataclass(frozen=True)
class Columns:
    """The position among `names` of each column that the import uses."""

    names: Sequence[str]
    question: int
    answer: int | None  # None if the answer is a chat's last message, or the rows have no answers
    choices: tuple[int, ...]  # one column that holds a list, or a column for each choice
    system: int | None = None
    solution: int | None = None
    keeps_all: bool = False
    documents: int | None = None
    tests: tuple[int, ...] = ()
    before: int | None = None
    after: int | None = None
    tools: int | None = None
    template: tuple[str | int, ...] = ()  # from --question: text, and the positions of columns

    def pick(self, cells: Sequence[Any]) -> Cells:
        choices = [cells[place] for place in self.choices] if self.choices else None
        return Cells(
            self._filled_template(cells) if self.template else cells[self.question],
            None if self.answer is None else cells[self.answer],
            choices[0] if choices and len(choices) == 1 else choices,
            None if self.system is None else cells[self.system],
            None if self.solution is None or self.solution >= len(cells) else cells[self.solution],
            dict(zip(map(str.strip, self.names), cells, strict=False)) if self.keeps_all else None,
            None if self.documents is None else cells[self.documents],
            bool(self.tests),
            None if self.before is None else cells[self.before],
            None if self.after is None else cells[self.after],
            None if self.tools is None else cells[self.tools],
        )

    def _filled_template(self, cells: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(part if isinstance(part, str) else cells[part] for part in self.template)

    @property
    def places(self) -> list[int]:
        asked = (self.before, self.question, *self.template, self.after, self.answer, *self.choices)
        used = (*asked, *self.tests, self.system, self.documents, self.tools)
        return list(dict.fromkeys(place for place in used if isinstance(place, int)))

    def describe(self) -> str:
        return "the columns used are " + ", ".join(self.names[place].strip() for place in self.places)


def normalized(name: str) -> str:
    return _PADDING.sub("", name).casefold()


def find_columns(names: Sequence[str], source: ImportState) -> Columns:
    if len(names) > MAX_COLUMNS:
        raise BadRow(TOO_MANY_COLUMNS)
    keys = [normalized(name) for name in names]
    template = _template(names, keys, source.question_column)
    columns = _task_columns(
        names, keys, source, next((one for one in template if isinstance(one, int)), None)
    )
    if source.question_column:
        columns = replace(columns, template=template)
    elif not columns.tests:
        columns = _with_other_parts(columns, keys, source)
    source.has_maths_problems |= keys[columns.question] == "problem"
    if not source.keeps_documents:
        return columns
    if (documents := _first(_DOCUMENTS, keys)) is None:
        raise BadRow(f"--tools search needs a column of documents. Name it {', '.join(_DOCUMENTS[::2])}.")
    return replace(columns, documents=documents)


def _template(names: Sequence[str], keys: list[str], asked: str | None) -> tuple[str | int, ...]:
    """The parts of a template like "{Body} {Question}". Empty if `asked` is just a column's name."""
    if not asked or asked in names or len(parts := _FIELD.split(asked)) == 1:
        return ()
    return tuple(
        _find("question", part, names, keys) if place % 2 else part.replace("\\n", "\n")
        for place, part in enumerate(parts)
    )


def _with_other_parts(columns: Columns, keys: list[str], source: ImportState) -> Columns:
    """Adds the columns without which the question would be incomplete. A `prompt` or a chat is complete."""

    def unused(wanted: Sequence[str]) -> int | None:
        return None if (place := _first(wanted, keys)) in columns.places else place

    if keys[columns.question] in ("prompt", *_CHATS):
        return replace(columns, tools=None if source.for_rewards else unused(("tools",)))
    before = unused(("body",) if source.keeps_documents else _BEFORE_QUESTION)
    return replace(columns, before=before, after=unused(("input",)))


def _first(wanted: Sequence[str], keys: list[str]) -> int | None:
    return next((keys.index(key) for key in wanted if key in keys), None)


def _test_columns(keys: list[str], source: ImportState) -> tuple[int, ...]:
    """The positions of the columns of tests. Empty if the file is scored by answers or reward functions."""
    tests = tuple(place for place, key in enumerate(keys) if key in TEST_COLUMNS)
    if source.answer_check == "code" and not (tests or source.for_rewards):
        raise NoColumn("there is no column of tests. Name it tests.")
    if source.for_rewards or source.answer_check not in ("auto", "code"):
        return ()
    numbers, answers, *less_likely = (set(rank) & set(keys) for rank in _DEFAULT_NAMES["answer"])
    has_answers = (
        source.answer_column or numbers or answers or (any(less_likely) and not SURELY_TESTS & set(keys))
    )
    return () if has_answers and source.answer_check == "auto" else tests


def _task_columns(
    names: Sequence[str], keys: list[str], source: ImportState, question: int | None
) -> Columns:
    tests, system = _test_columns(keys, source), _first(("system", "systemprompt"), keys)
    try:
        question = _find("question", source.question_column, names, keys) if question is None else question
    except NoColumn:
        text = _first(_CODE_QUESTIONS if tests else TEXT_COLUMNS, keys)
        if source.question_column or text is None:
            raise
        question = text
    if tests:
        return Columns(names, question, None, (), system, keeps_all=True, tests=tests)
    if source.for_rewards:
        return Columns(names, question, None, (), None if system == question else system, keeps_all=True)
    if source.has_questions_only:
        choices = () if source.question_column else _choices(keys, None)
        return Columns(names, question, None, choices, None if system == question else system, keeps_all=True)
    try:
        ranks = None
        if keys[question] in TEXT_COLUMNS:
            ranks = _LABELS if source.question_column else (_SPELT_LABELS, *_LABELS)
        answer = _find("answer", source.answer_column, names, keys, ranks)
    except NoColumn:
        if source.answer_column or keys[question] not in _CHATS:
            raise
        answer = None
    if question == answer:
        raise BadRow("one column would be both question and answer. Name another with --answer-column.")
    choices = () if source.question_column else _choices(keys, answer)
    if system in (question, answer):
        system = None
    solution = _first((*_SOLUTIONS, "answer") if "answernumber" in keys else _SOLUTIONS, keys)
    return Columns(
        names, question, answer, choices, system, None if solution in (question, answer) else solution
    )


def _find(
    role: str,
    asked: str | None,
    names: Sequence[str],
    keys: Sequence[str],
    ranks: Sequence[Sequence[str]] | None = None,
) -> int:
    if asked and names.count(asked) == 1:
        return names.index(asked)
    for rank in [(normalized(asked),)] if asked else ranks or _DEFAULT_NAMES[role]:
        places = [place for place, key in enumerate(keys) if key in rank]
        if len(places) > 1:
            both = " and ".join(quoted_excerpt(names[place]) for place in places[:2])
            raise BadRow(f"both {both} could be the {role}. Rename one, or choose with --{role}-column.")
        if places:
            return places[0]
    listed = ", ".join(quoted_excerpt(name) for name in names[:12])
    raise NoColumn(
        f"there is no {quoted_excerpt(asked) if asked else role} column among {listed}. "
        f"Name the {role}'s column with --{role}-column."
    )


def _choices(keys: list[str], answer: int | None) -> tuple[int, ...]:
    for name in ("choices", "options"):
        if name in keys and keys.index(name) != answer:
            return (keys.index(name),)
    for prefix in ("", "option", "choice"):
        found = takewhile(keys.__contains__, (prefix + letter for letter in ascii_lowercase))
        if len(places := tuple(map(keys.index, found))) > 1 and answer not in places:
            return places
    return ()


def cells_of_records(records: Iterable[tuple[int, Any]], source: ImportState) -> Iterator[Cells]:
    """Picks the cells from (line, object) pairs. Keys may differ in order and spelling between objects.

    A reader gives a BadRow in place of an object that it had to pass over.
    """
    nested = source.has_nested_columns
    first: Columns | None = None
    names: tuple[str, ...] | None = None
    for line, record in records:
        source.lines.append(line)
        if isinstance(record, BadRow):
            source.skip(str(record))
            continue
        if not isinstance(record, dict):
            raise BadRow('this is not an object. Write each row like {"question": "...", "answer": "..."}.')
        record = _flattened(record) if nested else record
        if tuple(record) != names:
            names = tuple(record)
            columns = find_columns(names, source)
            if first is None:
                first = columns
                source.note(columns.describe())
            elif _used_keys(columns) != _used_keys(first) or bool(columns.tests) != bool(first.tests):
                raise BadRow(f"{columns.describe()}, unlike in the first row. Give all rows the same keys.")
            is_plural = _used_keys(columns)[1:] == ["answers"]
        cells = columns.pick(list(record.values()))
        # In a column named "answers", even a list of numbers is a list of alternatives.
        if is_plural and isinstance(cells.answer, list):
            answers = [str(item) if isinstance(item, Number | int | float) else item for item in cells.answer]
            cells = cells._replace(answer=answers or "")
        yield cells


def _used_keys(columns: Columns) -> list[str]:
    return [
        normalized(columns.names[place]) for place in (columns.question, columns.answer) if place is not None
    ]


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    objects = ((key, value) for key, value in record.items() if isinstance(value, dict))
    return record | {f"{key}.{name}": item for key, value in objects for name, item in value.items()}
