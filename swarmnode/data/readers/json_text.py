"""Reads JSON and JSON Lines a record at a time, with numbers kept as they were written."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from swarmnode.data.answers.answer_values import unique_keys
from swarmnode.data.columns import SURELY_TESTS, NoColumn, find_columns
from swarmnode.data.import_state import (
    CODE_ROW_TOO_LARGE,
    MAX_CODE_ROW_SIZE,
    MAX_ROW_SIZE,
    ROW_TOO_LARGE,
    BadRow,
    ImportState,
    Number,
    quoted_excerpt,
)

_BLOCK = 2**20
_LONGEST_TOKEN = 16  # an error this near the end of a block may only mean that the value continues
_MAX_MEMBERS = 1000  # the most keys in an object that wraps the rows
_BROKEN_LIST = "the list is cut off, lacks a comma, or has text after it. Write one list of objects."
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
# CodeContests and APPS put their solutions first, which can fill all that is looked at.
_KEYS = "|".join("_?".join(name) for name in (*sorted(SURELY_TESTS), "solutions"))
_TESTS_KEY = re.compile(rf'(?<!\\)"(?:{_KEYS})" ?:')
_VISIBLE = re.compile(r"[^\s\ufeff]")


# NaN is how pandas writes an empty cell.
DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=unique_keys
)


def write_json(value: Any) -> str:
    """Writes one line with sorted keys, so that spacing and key order do not change the stored bytes."""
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
    """Parses `text` if it is a JSON list or object, and returns None otherwise."""
    try:
        return DECODER.decode(text) if text.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None


def has_tests_key(text: str, source: ImportState) -> bool:
    """Whether some JSON, which may be cut off, has a column of tests that this import would use."""
    return not (source.for_rewards or source.has_questions_only) and bool(_TESTS_KEY.search(text))


class _TooLarge(Exception):
    """The next value is larger than a row may be. The reader is still at the start of that value."""


# Not ijson: it refuses NaN, loses the spelling of 1e3 and -0, reads \ud800 as "?", and reports no lines.
class _Reader:
    """Feeds the standard decoder a block at a time. Decoding a whole file takes ten times its size."""

    def __init__(self, file: TextIO, source: ImportState) -> None:
        self._file, self._source = file, source
        self._text, self._at, self.line, self._limit = "", 0, 1, MAX_ROW_SIZE
        self._advance(0)

    def skip(self, character: str) -> bool:
        if found := self.next_character == character:
            self._advance(self._at + 1)
        return found

    def is_at_list_of_objects(self) -> bool:
        while not _VISIBLE.search(self._text, self._at + 1) and self._read_more():
            pass
        return bool(_LIST_OF_OBJECTS.match(self._text, self._at))

    def value(self) -> tuple[int, Any]:
        """Returns (line, value) for the next JSON value. Raises _TooLarge."""
        line = self.line
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if cut and len(self._text) - self._at >= self._limit:
                    if self._limit == MAX_CODE_ROW_SIZE or not has_tests_key(self._text, self._source):
                        raise _TooLarge from None
                    self._limit = MAX_CODE_ROW_SIZE
                if cut and self._read_more():
                    continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                if later := self._text.count("\n", self._at, error.pos):
                    cause += f", noticed on line {line + later}"
            except (ValueError, RecursionError) as error:
                cause = str(error) if isinstance(error, ValueError) else "nested too deeply"
            else:
                if end == len(self._text) and isinstance(value, Number) and self._read_more():
                    continue  # more digits may follow
                self._advance(end)
                return line, value
            raise self._source.error_in_line(line, f"this is not valid JSON ({cause}). Repair or remove it.")

    def skip_line_of_code(self) -> bool:
        """Passes over a code row that is too large, if it has a line to itself."""
        if self._limit != MAX_CODE_ROW_SIZE or "\n" in self._text[self._at :]:
            return False
        while (rest := self._file.readline(_BLOCK)) and not rest.endswith("\n"):
            pass
        self._text, self._at = rest[-1:], 0
        self._advance(0)
        return True

    def _advance(self, start: int) -> None:
        """Moves to the first character from `start` that is not white space, or to the end of the file."""
        found = _VISIBLE.search(self._text, start)
        end = found.start() if found else len(self._text)
        self.line += self._text.count("\n", self._at, end)
        self._at, self.next_character = end, self._text[end : end + 1]
        if not found and self._read_more():
            self._advance(0)

    def _read_more(self) -> bool:
        """Doubles the buffered text, up to a row's limit. Returns whether anything was read."""
        held = len(self._text) - self._at
        if more := self._file.read(min(max(_BLOCK, held), self._limit - held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def read_records(file: TextIO, source: ImportState) -> Iterator[tuple[int, Any]]:
    """Yields (line, record) from a list, from consecutive objects, or from a list wrapped in one object."""
    reader = _Reader(file, source)
    try:
        if reader.next_character == "[":
            source.shows_record_numbers = True
            yield from _list_items(reader, source)
            _require_end(reader, source)
        while reader.next_character:
            yield from _next_records(reader, source)
    except _TooLarge:
        raise source.error_in_line(reader.line, ROW_TOO_LARGE) from None


def _list_items(reader: _Reader, source: ImportState) -> Iterator[tuple[int, Any]]:
    reader.skip("[")
    while reader.next_character not in ("]", ""):
        yield reader.value()
        if not reader.skip(","):
            break
    if not reader.skip("]"):
        raise source.error_in_line(reader.line, _BROKEN_LIST)


def _require_end(reader: _Reader, source: ImportState) -> None:
    if reader.next_character:
        raise source.error_in_line(reader.line, _BROKEN_LIST)


def _next_records(reader: _Reader, source: ImportState) -> Iterator[tuple[int, Any]]:
    """Yields the next value as one record. If it is the whole file and wraps the rows, yields the rows."""
    try:
        line, value = reader.value()
    except _TooLarge:
        line = reader.line
        if source.lines and reader.skip_line_of_code():
            yield line, BadRow(CODE_ROW_TOO_LARGE)
        elif source.lines or reader.next_character != "{":
            raise
        else:
            yield from _rows_of_large_object(reader, source)
        return
    if not source.lines and not reader.next_character and (key := _key_of_rows(value, source)):
        source.note(f"the rows are those under {quoted_excerpt(key)}")
        yield from ((0, record) for record in value[key])
    else:
        yield line, value


def _rows_of_large_object(reader: _Reader, source: ImportState) -> Iterator[tuple[int, Any]]:
    """Yields the rows inside an object that is too large to be a row itself, reading member by member."""
    too_large = source.error_in_line(reader.line, ROW_TOO_LARGE)
    members: dict[str, object] = {}  # placeholder values are enough to tell a wrapper from a row
    reader.skip("{")
    while reader.next_character == '"' and len(members) <= _MAX_MEMBERS:
        key = reader.value()[1]
        if not reader.skip(":") or key in members:
            raise too_large
        if not reader.is_at_list_of_objects():
            reader.value()
            members[key] = None
        else:
            members[key] = [{}]
            if _key_of_rows(members, source) != key:
                raise too_large
            source.note(f"the rows are those under {quoted_excerpt(key)}")
            yield from ((0, record) for _, record in _list_items(reader, source))
        if not reader.skip(","):
            break
    if not _key_of_rows(members, source):
        raise too_large
    if not reader.skip("}"):
        raise source.error_in_line(reader.line, _BROKEN_LIST)
    _require_end(reader, source)


def _key_of_rows(value: Any, source: ImportState) -> str | None:
    """The key that holds the list of rows, if `value` wraps the rows and is not a row itself."""
    if not isinstance(value, dict):
        return None
    lists = [key for key, item in value.items() if item and isinstance(item, list) and type(item[0]) is dict]
    try:
        find_columns(list(value), source)
    except NoColumn:
        return str(lists[0]) if len(lists) == 1 else None
    except BadRow:
        pass  # `value` is a row with a column error, which is reported when the row is read
    return None
