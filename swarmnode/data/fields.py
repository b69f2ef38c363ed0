"""Turns one row's cells into the text of its question and answer."""

import re
from itertools import zip_longest
from string import ascii_uppercase
from typing import Any, NamedTuple

from swarmnode.data.answers.answer_values import read_choice
from swarmnode.data.answers.final_answers import claimed_answers
from swarmnode.data.answers.markup import boxes
from swarmnode.data.chats import as_text, read_chat, with_tools
from swarmnode.data.code.rows import CodeTests, read_code_row
from swarmnode.data.import_state import FORBIDDEN, BadRow, Cells, ImportState, Number, clean, quoted_excerpt
from swarmnode.data.readers.json_text import read_structure
from swarmnode.data.rows import MAX_ANSWER_BYTES, MAX_EXTRAS_BYTES, MAX_QUESTION_BYTES
from swarmnode.types import Message

_AFTER_HASHES = re.compile(r"(?<!#)####(?!#)([^\n#]*)\Z")
_BOX = re.compile(r"\\boxed *\{")
_CORRECTION = re.compile(r"\b(?:No|Wait|Actually|Sorry)[,:.!]")  # takes back the boxes before the match
_BRACES = re.compile(r"\\.|[{}]")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:VALUE|REF|DIV/0|NUM|NULL)!)")
_LETTER_AND_TEXT = re.compile(r"[A-Z][.)] ")
_OWN_LETTER = re.compile(r"^\s*\(?([A-Za-z]) ?[.):] *(?=\S)")  # as in AQuA's "A)21"
_MIN_WORKING = 12  # an answer's cell counts as a worked solution if it is this much longer than the answer
_MIN_STEPS = 4  # the same for a column of solutions, where "1+1=2" is enough
_MAX_WORKING_CHARACTERS = 32_000
_BESIDE_CASES = 1024  # bytes for the other fields of a row's extras
_CALCULATOR_NOTE = re.compile(r"<<[\d.,+\-*/() ]+=[\d.,\-/]+>>")  # GSM8K's, as in "<<48/2=24>>24"
_OR_IGNORE = "or give --question-column to ignore them"


class Row(NamedTuple):
    question: str
    answer: str  # empty where reward functions do the scoring
    context: tuple[Message, ...]
    solution: int  # the length of the worked solution in characters, or 0
    tests: CodeTests | None = None
    working: str = ""  # the worked solution's text, for the model to imitate


def read_row(cells: Cells, source: ImportState) -> Row:
    question_cell, answer_cell, choices, system, solution, columns, *_ = cells
    context: tuple[Message, ...] = ()
    if isinstance(question_cell, dict) and "stem" in question_cell:  # ARC's own layout
        question_cell, choices = question_cell["stem"], question_cell.get("choices", choices)
    if isinstance(question_cell, tuple):  # the parts of a template
        question_cell = "".join(map(as_text, question_cell))
    elif type(question_cell) is not str or question_cell.startswith("["):
        context, question_cell, reply = read_chat(question_cell)
        answer_cell = reply if answer_cell is None else answer_cell
    if isinstance(system, str) and system.strip() and not (context and context[0].role == "system"):
        context = (Message("system", clean(system, "system prompt")), *context)
    question = clean(question_cell, "question")
    if cells.before or cells.after or cells.tools:
        parts = [*read_documents(cells.before), question, as_text(cells.after)]
        question, context = clean("\n\n".join(parts), "question"), with_tools(context, cells.tools)
    if source.for_rewards:
        return Row(question, "", context, 0)
    if columns and cells.has_tests:
        return _code_row(question, context, columns, source)
    if source.has_questions_only:
        return Row(_lettered(question, _choice_texts(choices)[0]) if choices else question, "", context, 0)
    if isinstance(answer_cell, dict) and "ground_truth" in answer_cell:
        answer_cell = answer_cell["ground_truth"]
    if isinstance(solution, list) and solution:  # OlympiadBench's
        solution = solution[0]
    written = answer = clean(answer_cell if isinstance(answer_cell, str) else as_text(answer_cell), "answer")
    if "#" in answer or "\\boxed" in answer:
        answer = _final_answer(answer, source)
    elif "\n" in answer:
        answer = _stated_answer(answer, source)
    has_steps = isinstance(solution, str) and len(solution.strip()) >= len(answer) + _MIN_STEPS
    if has_steps and not choices:
        source.has_maths_problems = True
        source.note("worked solutions were found")
    working = solution if has_steps else written if len(written) >= len(answer) + _MIN_WORKING else ""
    if choices:
        question, answer = _with_choices(question, answer, isinstance(answer_cell, Number), choices, source)
        working = ""
    elif _LETTER_AND_TEXT.match(answer) and answer in question.splitlines():
        answer, working = answer[0], ""
    return Row(question, answer, context, len(working), working=working and _working(working, source))


def _working(solution: str, source: ImportState) -> str:
    """A worked solution as a model should write it: without GSM8K's calculator notes and `####` line."""
    if len(solution) > _MAX_WORKING_CHARACTERS or FORBIDDEN.search(solution):
        limit = f"{_MAX_WORKING_CHARACTERS:,} characters"
        source.note(f"worked solutions of over {limit} or with control characters were not kept")
        return ""
    text = _CALCULATOR_NOTE.sub("", _AFTER_HASHES.sub("", solution.rstrip()))
    return clean(text, "solution") if any(map(str.isalnum, text)) else ""


def _code_row(
    question: str, context: tuple[Message, ...], columns: dict[str, Any], source: ImportState
) -> Row:
    """Reads a code task. The tests score it, so a solution that cannot be stored is left out."""
    source.has_tests = True
    if (size := len(question.encode())) > MAX_QUESTION_BYTES:  # checked early, since code gets parsed
        raise BadRow(f"the question has {size:,} bytes, and the limit is {MAX_QUESTION_BYTES:,}. Shorten it.")
    question, solution, tests = read_code_row(question, columns, MAX_EXTRAS_BYTES)
    if (fitting := tests.within(MAX_EXTRAS_BYTES - _BESIDE_CASES)) != tests:
        if not fitting.cases:
            raise BadRow(
                f"each of its tests passes the limit of {MAX_EXTRAS_BYTES:,} bytes. Add a smaller one."
            )
        tests, source.rows_with_fewer_tests = fitting, source.rows_with_fewer_tests + 1
    length = max(len(solution), 1)
    if FORBIDDEN.search(solution) or len(solution.encode()) > MAX_ANSWER_BYTES:
        source.note(f"solutions of over {MAX_ANSWER_BYTES:,} bytes or with control characters were not kept")
        solution = ""
    return Row(clean(question, "question"), solution, context, length, tests)


def read_documents(cell: Any) -> list[str]:
    """The documents in a cell: a text, a list of texts, or HotpotQA's lists of titles and sentences."""

    def flat(value: Any) -> str:
        parts = list(value.values()) if isinstance(value, dict) else value
        if isinstance(parts, list | tuple):
            return " ".join(filter(None, map(flat, parts)))
        return value.strip() if type(value) is str else ""

    cell = read_structure(cell.strip()) or cell if isinstance(cell, str) else cell
    if isinstance(cell, dict) and all(isinstance(column, list) for column in cell.values()):
        cell = list(zip_longest(*cell.values()))
    texts = map(flat, cell if isinstance(cell, list) else [cell])
    return [clean(text, "document") for text in texts if text]


def _final_answer(answer: str, source: ImportState) -> str:
    if _SPREADSHEET_ERROR.fullmatch(answer):
        raise BadRow(f"the answer is the spreadsheet error {answer}. Repair the cell.")
    if read_structure(answer) is not None:
        return answer
    if found := _AFTER_HASHES.search(answer):
        source.note("answers were taken from after ####")
        answer = clean(found[1], "answer after ####")
    kept = _CORRECTION.split(answer)[-1]
    if len(parts := dict.fromkeys(box.content for box in boxes(kept))) > 1:
        source.has_boxes = True
        source.rows_with_several_boxes.append(len(source.lines) - 1)
        return clean(", ".join(parts), "answer in \\boxed{}")
    if not (openings := list(_BOX.finditer(answer))):
        return _stated_answer(answer, source) if "\\boxed " in answer else answer
    depth, start, source.has_boxes = 1, openings[-1].end(), True
    for brace in _BRACES.finditer(answer, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            source.note("answers were taken from the last \\boxed{}")
            return clean(answer[start : brace.start()], "answer in \\boxed{}")
    raise BadRow("the answer's \\boxed{ is never closed. Add the missing brace.")


def _stated_answer(solution: str, source: ImportState) -> str:
    """The answer that the last line states, as in "A: 18" or "The answer is 18.", or else all the text."""
    if solution.startswith(("[", "{")) or not (claims := claimed_answers(solution.rpartition("\n")[2])):
        return solution
    source.note("answers were taken from each solution's last line")
    return claims[-1].content


def _choice_texts(value: Any) -> tuple[list[str], Any, Any]:
    """Returns (the choices as text, the choices as the cell has them, their own labels or None)."""
    value = read_structure(value.strip()) if isinstance(value, str) else value
    is_labelled = isinstance(value, list) and all(isinstance(choice, dict) for choice in value)
    if is_labelled and any("text" in choice for choice in value):
        value = {key: [choice.get(key) for choice in value] for key in ("label", "text")}
    labels, value = (value.get("label"), value.get("text")) if isinstance(value, dict) else (None, value)
    texts = [as_text(choice) for choice in value] if isinstance(value, list) else []
    while texts and not texts[-1].strip():
        texts.pop()
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise BadRow(f"the choices are not a list of 2 to 26. Write them as a JSON list, {_OR_IGNORE}.")
    marks = [_OWN_LETTER.match(text) for text in texts]
    if all(mark and mark[1].upper() == letter for mark, letter in zip(marks, ascii_uppercase, strict=False)):
        texts = [_OWN_LETTER.sub("", text) for text in texts]
    return [clean(text, "choice") for text in texts], value, labels


def _lettered(question: str, choices: list[str]) -> str:
    lines = (f"{letter}. {text}" for letter, text in zip(ascii_uppercase, choices, strict=False))
    return "\n".join([question, *lines])


def _with_choices(
    question: str, answer: str, is_index: bool, cell: Any, source: ImportState
) -> tuple[str, str]:
    texts, value, labels = _choice_texts(cell)
    letters = list(ascii_uppercase[: len(texts)])
    source.note("the choices were added to each question, and the answer is their letter")
    letter = (read_choice(answer) or "").upper()
    if isinstance(labels, list) and answer in labels[: len(texts)]:
        place = labels.index(answer)
    elif letter in letters:
        place = letters.index(letter)
    elif is_index and answer in map(str, range(len(texts))) and not any(type(c) is Number for c in value):
        source.note("an answer that is a number counts the choices from 0")
        place = int(answer)
    elif answer in texts and (not is_index or type(value[0]) is Number):
        place = texts.index(answer)
    elif answer[:1] in letters and answer[1:].lstrip(".): ") == texts[letters.index(answer[0])]:
        place = letters.index(answer[0])
    else:
        raise BadRow(
            f"the answer {quoted_excerpt(answer)} names none of the choices. Give its letter, {_OR_IGNORE}."
        )
    return _lettered(question, texts), letters[place]
