"""Rows of code tasks: HumanEval's and MBPP's layouts, lists of asserts, and tests of input and output."""

import ast
import builtins
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from swarmnode.data.columns import TEST_COLUMNS, normalized
from swarmnode.data.import_state import BadRow
from swarmnode.data.readers.json_text import read_structure, write_json

# Names of columns, without case or underscores.
_SETUP_COLUMNS = ("testimports", "testsetupcode")
_SOLUTION_COLUMNS = ("canonicalsolution", "code", "solution")
_HOW_TO_WRITE_TESTS = 'Write them as asserts, or like [{"input": "1 2", "output": "3"}].'


class CodeTests(BaseModel, frozen=True):
    """How a solution is tested: by the asserts in `source`, or else by the input and output of `cases`."""

    prelude: str = ""  # comes before the solution and before the tests: imports, helpers, a signature
    source: str = ""
    names: tuple[str, ...] = ()  # the solution's names that `source` uses; the first is the entry point
    cases: tuple[tuple[str, str], ...] = ()  # (standard input, expected output)


class CodeRow(NamedTuple):
    question: str
    solution: str  # may be empty
    tests: CodeTests


def read_code_row(question: str, columns: Mapping[str, Any], most_bytes: int) -> CodeRow:
    """Builds a code task from a row's columns.

    `most_bytes` limits the code that is parsed, since a syntax tree takes 200 times its text's memory.
    """
    columns = {normalized(name): cell for name, cell in columns.items()}
    solution = next((code for name in _SOLUTION_COLUMNS if isinstance(code := columns.get(name), str)), "")
    solution, entry = _with_line_feeds(solution).rstrip(), str(columns.get("entrypoint") or "").strip()
    found = [test for name in TEST_COLUMNS for test in _tests(_cell(columns, name))]
    if cases := tuple(test for test in found if isinstance(test, tuple)):
        if len(cases) < len(found):
            raise BadRow("its tests mix asserts with inputs and outputs. Keep one kind.")
        return CodeRow(
            f"{question}\nRead standard input, and print the result.", solution, CodeTests(cases=cases)
        )
    asserts = [test for test in found if isinstance(test, str)]
    setup = [
        test for name in _SETUP_COLUMNS for test in _tests(_cell(columns, name)) if isinstance(test, str)
    ]
    source = "\n".join(setup + asserts)
    if (size := len(source.encode(errors="replace"))) > most_bytes:
        raise BadRow(f"its tests have {size:,} bytes, and the limit is {most_bytes:,}. Keep fewer of them.")
    tree = _parsed(source)
    if not (tree and any(isinstance(node, ast.Assert) for node in ast.walk(tree))):
        raise BadRow(
            f"its tests {'have no assert' if tree else 'are not valid Python'}. {_HOW_TO_WRITE_TESTS}"
        )
    if entry and not entry.isidentifier():
        raise BadRow("its entry_point is not a function's name. Repair it.")
    if entry in _defined_names(
        _parsed(question)
    ):  # as in HumanEval: the question is the function's beginning
        tests = CodeTests(prelude=f"{question}\n", source=source, names=(entry,))
        return CodeRow(f"Complete this function.\n```python\n{question}\n```", solution, tests)
    parsable = solution if len(solution) <= most_bytes else ""
    if not (names := (entry,) if entry else _names_from_solution(tree, parsable)):
        raise BadRow("its tests call nothing of the solution's. Name the function in a column entry_point.")
    # One example shows the model the names. Given all the tests, it could hard-code their answers.
    example = "\n".join([*setup, asserts[0]]) if len(asserts) > 1 else ""
    hint = f"It must pass tests like this:\n{example}" if example else f"Define {', '.join(names)}."
    return CodeRow(f"{question}\n{hint}", solution, CodeTests(source=source, names=names))


def _cell(columns: Mapping[str, Any], name: str) -> Any:
    value = columns.get(name)
    if isinstance(value, str) and (structure := read_structure(value.strip())) is not None:
        value = structure
    return {"inputs": _cell(columns, "inputs"), "outputs": value} if name == "outputs" and value else value


def _tests(value: Any) -> Iterator[str | tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _tests(item)
    elif isinstance(value, dict):
        given, expected = (value.get(f"{key}s", value.get(key)) for key in ("input", "output"))
        pairs = (given, expected) if isinstance(given, list) else ([given], [expected])
        if not isinstance(pairs[1], list) or len(pairs[0]) != len(pairs[1]) or expected is None:
            raise BadRow(f"its tests need an output for each input. {_HOW_TO_WRITE_TESTS}")
        for given, expected in zip(*pairs, strict=True):
            if name := value.get("fn_name"):  # the APPS data set gives a function and JSON arguments
                call = f"{name}(*json.loads({write_json(given)!r}))"
                yield f"assert json.loads(json.dumps({call})) == json.loads({write_json(expected)!r})"
            else:
                yield _as_stream(given), _as_stream(expected)
    elif isinstance(value, str) and value.strip():
        yield _with_line_feeds(value).strip()


def _as_stream(value: Any) -> str:
    lines = value if isinstance(value, list) else ["" if value is None else value]
    return _with_line_feeds("\n".join(map(str, lines)))


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n")


def _parsed(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, MemoryError):
        return None


def _defined_names(tree: ast.Module | None) -> set[str]:
    return {
        node.name for node in (tree.body if tree else ()) if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def _names_from_solution(tests: ast.Module, solution: str) -> tuple[str, ...]:
    """The names that the tests use and a solution must define.

    A built-in or standard module, such as `sum`, counts only if the reference `solution` defines that name.
    """
    defined, used = _defined_names(tests), list[str]()
    for node in ast.walk(tests):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.append(node.id)
        elif isinstance(node, ast.Name):
            defined.add(node.id)
        elif isinstance(node, ast.arg):
            defined.add(node.arg)
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.alias):
            defined.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.ExceptHandler) and node.name:
            defined.add(node.name)
    standard = {*vars(builtins), *sys.stdlib_module_names} - _defined_names(_parsed(solution))
    return tuple(dict.fromkeys(name for name in used if name not in defined and name not in standard))
