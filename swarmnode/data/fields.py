"""Turns one row's cells into the text of its question and answer."""

import re
import unicodedata
from string import ascii_uppercase
from typing import Any

from swarmnode.data.comparisons import READERS
from swarmnode.data.json_text import read_structure, write_json
from swarmnode.data.source import BadRow, Cells, Number, Source, shown

_FORBIDDEN = re.compile("[\0\x1e\x1f\ud800-\udfff]")
_AFTER_HASHES = re.compile(r"(?<!#)####(?!#)([^\n#]*)\Z")
_BOX = re.compile(r"\\boxed *\{")
_BRACES = re.compile(r"\\.|[{}]")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:VALUE|REF|DIV/0|NUM|NULL)!)")
_OR_IGNORE = "or give --question-column to ignore them"
_ASSISTANTS = ("assistant", "gpt", "model")


def question_and_answer(cells: Cells, source: Source) -> tuple[str, str]:
    question_cell, answer_cell, choices = cells
    if type(question_cell) is not str or question_cell.startswith("["):
        question_cell, reply = _question(question_cell)
        answer_cell = reply if answer_cell is None else answer_cell
    question = clean(question_cell, "question")
    answer = clean(answer_cell if isinstance(answer_cell, str) else _as_text(answer_cell), "answer")
    if "#" in answer or "\\boxed" in answer:
        answer = _final_answer(answer, source)
    if choices:
        return _with_choices(question, answer, isinstance(answer_cell, Number), choices, source)
    return question, answer


def clean(text: str, role: str) -> str:
    if not (text.isascii() and text.isprintable()):
        if found := _FORBIDDEN.search(text):
            raise BadRow(f"the {role} holds the character U+{ord(found[0]):04X}. Remove it.")
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")
        text = unicodedata.normalize("NFC", text).strip().strip("\ufeff\u200b")
    if not (text := text.strip()):
        raise BadRow(f"the {role} is empty. Fill it in, or remove the row.")
    return text


def _question(value: Any) -> tuple[str, str | None]:
    """Returns the question, and the assistant's closing reply if the value is a chat that has one."""
    turns = _turns(read_structure(value) if isinstance(value, str) else value)
    if turns is None:
        if isinstance(value, list | dict):
            raise BadRow("the question is neither text nor a list of chat messages. Give one question a row.")
        return _as_text(value), None
    reply = turns.pop()[1] if turns[-1][0] in _ASSISTANTS else None
    if any(role in _ASSISTANTS for role, _ in turns):
        raise BadRow("the chat has several exchanges, and a task asks one question. Keep only one.")
    return "\n\n".join(text.strip() for _, text in turns), reply


def _turns(value: Any) -> list[tuple[str, str]] | None:
    if not value or not isinstance(value, list):
        return None
    turns = []
    for message in value:
        if not isinstance(message, dict) or not (role := message.get("role") or message.get("from")):
            return None
        content = message.get("content", message.get("value"))
        parts = content if isinstance(content, list) else [content]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if not all(isinstance(text, str) for text in texts):
            raise BadRow("a chat message holds something other than text. Remove the row.")
        turns.append((str(role).lower(), "\n".join(map(str, texts))))
    return turns


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value or "")
    turns = _turns(value)
    return turns[-1][1] if turns and turns[-1][0] in _ASSISTANTS else write_json(value)


def _final_answer(answer: str, source: Source) -> str:
    if _SPREADSHEET_ERROR.fullmatch(answer):
        raise BadRow(f"the answer is the spreadsheet error {answer}. Repair the cell.")
    if read_structure(answer) is not None:
        return answer
    if found := _AFTER_HASHES.search(answer):
        source.note("answers were taken from after ####")
        answer = clean(found[1], "answer after ####")
    if not (boxes := list(_BOX.finditer(answer))):
        return answer
    depth, start = 1, boxes[-1].end()
    for brace in _BRACES.finditer(answer, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            source.note("answers were taken from the last \\boxed{}")
            return clean(answer[start : brace.start()], "answer in \\boxed{}")
    raise BadRow("the answer's \\boxed{ is never closed. Add the missing brace.")


def _with_choices(question: str, answer: str, is_index: bool, value: Any, source: Source) -> tuple[str, str]:
    value = read_structure(value.strip()) if isinstance(value, str) else value
    labels, value = (value.get("label"), value.get("text")) if isinstance(value, dict) else (None, value)
    texts = [_as_text(choice) for choice in value] if isinstance(value, list) else []
    while texts and not texts[-1].strip():
        texts.pop()
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise BadRow(f"the choices are not a list of 2 to 26. Write them as a JSON list, {_OR_IGNORE}.")
    texts, letters = [clean(text, "choice") for text in texts], list(ascii_uppercase[: len(texts)])
    source.note("the choices were added to each question, and the answer is their letter")
    letter = (READERS["choice"](answer) or "").upper()
    if isinstance(labels, list) and answer in labels[: len(texts)]:
        place = labels.index(answer)
    elif letter in letters:
        place = letters.index(letter)
    elif is_index and answer in map(str, range(len(texts))) and not any(type(c) is Number for c in value):
        source.note("an answer that is a number counts the choices from 0")
        place = int(answer)
    elif answer in texts and (not is_index or type(value[0]) is Number):
        place = texts.index(answer)
    else:
        raise BadRow(f"the answer {shown(answer)} names none of the choices. Give its letter, {_OR_IGNORE}.")
    listed = (f"{letter}. {text}" for letter, text in zip(letters, texts, strict=True))
    return "\n".join([question, *listed]), letters[place]
