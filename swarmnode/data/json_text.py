"""JSON and JSON Lines, a record at a time, with numbers kept as they were written."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TextIO

from swarmnode.data.columns import NoColumn, find_columns
from swarmnode.data.source import BadRow, Number, Source, shown

_BLOCK = 2**20
_LONGEST_TOKEN = 16
_VISIBLE = re.compile(r"[^\s\ufeff]")
_COMMA, _SPACE = re.compile(r"\s*,\s*(?=\{)"), re.compile(r"\s*(?=\{)")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        twice = next(key for key, after in pairwise(keys) if key == after)
        raise ValueError(f"the key {shown(twice)} comes twice")
    return found


# NaN is how pandas writes an empty cell.
DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_object
)


def write_json(value: Any) -> str:
    """On one line and with sorted keys, so that every spelling gives the same text."""
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{write_json(key)}: {write_json(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(write_json, value)) + "]"
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        raise BadRow(f"a value is of the type {type(value).__name__}. Store it as text.") from None


def read_structure(text: str) -> Any:
    """The list or object that `text` spells, or None."""
    try:
        return DECODER.decode(text) if text.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None


class _Scanner:
    """The standard decoder over a sliding window, since a whole file of objects takes ten times its size."""

    def __init__(self, file: TextIO, source: Source) -> None:
        self._file, self._source = file, source
        self._text, self._at, self.line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while not (found := _VISIBLE.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._read_more():
                return ""
        self._move(found.start())
        return found[0]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        line = self.line
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if cut and self._read_more():
                    continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                if later := self._text.count("\n", self._at, error.pos):
                    cause += f", noticed on line {line + later}"
            except (ValueError, RecursionError) as error:
                cause = str(error) if isinstance(error, ValueError) else "nested too deeply"
            else:
                self._move(end)
                return line, value
            raise self._source.error_in_line(line, f"this is not valid JSON ({cause}). Repair or remove it.")

    def straight_run(self, in_list: bool) -> Iterator[tuple[int, Any]]:
        """The fast path: values as far as each is whole, valid and followed by another object."""
        text, decode, gap = self._text, DECODER.raw_decode, (_COMMA if in_list else _SPACE).match
        while True:
            try:
                value, end = decode(text, self._at)
            except (ValueError, RecursionError):
                return
            if not (after := gap(text, end)):
                return
            yield self.line, value
            self._move(after.end())

    def _move(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        if more := self._file.read(max(_BLOCK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def read_records(file: TextIO, source: Source) -> Iterator[tuple[int, Any]]:
    """Each with its line: from one list, from objects in a row, or from the only list of one object."""
    scanner = _Scanner(file, source)
    if scanner.skip("["):
        source.by_record = True
        while scanner.peek() not in ("]", ""):
            yield from scanner.straight_run(in_list=True)
            yield scanner.value()
            if not scanner.skip(","):
                break
        if not scanner.skip("]") or scanner.peek():
            cause = "the list is cut off, lacks a comma, or has text after it. Write one list of objects."
            raise source.error_in_line(scanner.line, cause)
    while scanner.peek():
        yield from scanner.straight_run(in_list=False)
        line, value = scanner.value()
        if not source.lines and not scanner.peek() and (key := _wrapped(value, source)):
            source.note(f"the rows are those under {shown(key)}")
            yield from ((0, record) for record in value[key])
        else:
            yield line, value


def _wrapped(value: Any, source: Source) -> str | None:
    if not isinstance(value, dict):
        return None
    lists = [key for key, item in value.items() if item and isinstance(item, list) and type(item[0]) is dict]
    try:
        find_columns(list(value), source)
    except NoColumn:
        return str(lists[0]) if len(lists) == 1 else None
    except BadRow:
        pass  # it is a row, and reading it as one says what is wrong
    return None
