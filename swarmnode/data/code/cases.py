"""Reads a row's tests, which are asserts or pairs of an input and an output, from each of its columns."""

import base64
import pickletools
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from swarmnode.data.import_state import MAX_CODE_ROW_SIZE, BadRow
from swarmnode.data.readers.json_text import read_structure, write_json

HOW_TO_WRITE_TESTS = 'Write them as asserts, or like [{"input": "1 2", "output": "3"}].'
_ZLIB_IN_BASE64 = "eJ"


class Case(NamedTuple):
    """A program's standard input and output; or a function's list of arguments and its result, as JSON."""

    given: str
    expected: str
    function: str = ""
    may_be_wrapped: bool = False  # APPS and TACO put many results in a list of one


def cell(columns: Mapping[str, Any], name: str) -> Any:
    """A column's value. Lists and objects are often stored as JSON text."""
    value = columns.get(name)
    if isinstance(value, str):
        text = _unpacked(value) if name == "privatetestcases" and value.startswith(_ZLIB_IN_BASE64) else value
        if (structure := read_structure(text.strip())) is not None:
            value = structure
    return {"inputs": cell(columns, "inputs"), "outputs": value} if name == "outputs" and value else value


def _unpacked(text: str) -> str:
    """LiveCodeBench's private tests: a JSON text that was pickled and compressed. Nothing is unpickled."""
    with suppress(ValueError, zlib.error):
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(base64.b64decode(text), 2 * MAX_CODE_ROW_SIZE)
        if not unpacker.eof:
            raise BadRow(f"its private tests pass {2 * MAX_CODE_ROW_SIZE >> 20} MiB. Keep fewer of them.")
        for _, argument, _ in pickletools.genops(data):
            if isinstance(argument, str):
                return argument
    raise BadRow(f"its private tests cannot be unpacked. {HOW_TO_WRITE_TESTS}")


def read_tests(value: Any, function: str = "") -> Iterator[str | Case]:
    """`function` is the name that the row's metadata gives, if any."""
    if isinstance(value, list):
        for item in value:
            yield from read_tests(item, function)
    elif isinstance(value, dict):
        yield from _cases(value, str(value.get("fn_name") or function))
    elif isinstance(value, str) and value.strip():
        yield with_line_feeds(value).strip()


def _cases(test: Mapping[str, Any], function: str) -> Iterator[Case]:
    """One object holds a single test, or a list of inputs and a list of outputs."""
    given, expected = (test.get(f"{key}s", test.get(key)) for key in ("input", "output"))
    is_single = not isinstance(given, list) or bool(function and "inputs" not in test)
    inputs, outputs = ([given], [expected]) if is_single else (given, expected)
    if not isinstance(outputs, list) or len(inputs) != len(outputs) or (expected is None and not function):
        raise BadRow(f"its tests need an output for each input. {HOW_TO_WRITE_TESTS}")
    for given, expected in zip(inputs, outputs, strict=True):
        if not function or test.get("testtype") == "stdin":
            yield Case(_as_stream(given), _as_stream(expected))
        elif type(given) is str:  # LiveCodeBench: a line of JSON for each argument
            yield Case(f"[{', '.join(given.strip().splitlines())}]", str(expected), function)
        else:
            yield Case(write_json(given), write_json(expected), function, may_be_wrapped=True)


def _as_stream(value: Any) -> str:
    lines = value if isinstance(value, list) else ["" if value is None else value]
    return with_line_feeds("\n".join(map(str, lines)))


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n")
