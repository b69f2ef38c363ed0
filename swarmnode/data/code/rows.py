"""Rows of code tasks: the question as the model is asked it, a reference solution, and the tests."""

import ast
import builtins
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from swarmnode.data.code.cases import HOW_TO_WRITE_TESTS, Case, cell, read_tests, with_line_feeds
from swarmnode.data.columns import TEST_COLUMNS, normalized
from swarmnode.data.import_state import BadRow
from swarmnode.data.readers.json_text import write_json

# Names of columns, without case or underscores.
_SETUP_COLUMNS = ("testimports", "testsetupcode")
_SOLUTION_COLUMNS = ("canonicalsolution", "code", "solution", "solutions")
_PYTHON_3 = ("3", "PYTHON3")  # CodeContests' names for the language
_SHORT_SOLUTION = 4000  # characters; one that the task file can keep
_FENCED = re.compile(r"\s*```\w*\n(.*?)```\s*", re.DOTALL)


class CodeTests(BaseModel, frozen=True):
    """How a solution is tested: by the asserts in `source`, or else by the input and output of `cases`."""

    prelude: str = ""  # comes before the solution and before the tests: imports, helpers, a signature
    source: str = ""
    names: tuple[str, ...] = ()  # the solution's names that the tests use; the first is the entry point
    # (standard input, expected output); or with `names`, the entry point's arguments and result as JSON
    cases: tuple[tuple[str, str], ...] = ()
    may_be_wrapped: bool = False  # an expected result may be a list that holds only the true one

    def within(self, most_bytes: int) -> "CodeTests":
        """Without as many of its largest cases as it takes for the rest to fit."""
        sizes, kept = [len(write_json(case).encode(errors="replace")) + 2 for case in self.cases], set()
        for place in sorted(range(len(sizes)), key=sizes.__getitem__):
            if (most_bytes := most_bytes - sizes[place]) >= 0:
                kept.add(place)
        return self.model_copy(update={"cases": tuple(self.cases[place] for place in sorted(kept))})


class CodeRow(NamedTuple):
    question: str
    solution: str  # may be empty
    tests: CodeTests


def read_code_row(question: str, columns: Mapping[str, Any], most_bytes: int) -> CodeRow:
    """Builds a code task from a row's columns.

    `most_bytes` limits the code that is parsed, since a syntax tree takes 200 times its text's memory.
    """
    columns = {normalized(name): value for name, value in columns.items()}
    solution, metadata = _solution(columns), cell(columns, "metadata")
    function = str((isinstance(metadata, dict) and metadata.get("func_name")) or "")
    found = [test for name in TEST_COLUMNS for test in read_tests(cell(columns, name), function)]
    starter = with_line_feeds(str(columns.get("startercode") or "")).strip("\n")
    if starter.strip() and starter.strip() not in question:
        question += f"\nBegin with this code:\n```python\n{starter}\n```"
    if not found:
        raise BadRow(f"it has no tests. {HOW_TO_WRITE_TESTS}")
    cases = [test for test in found if isinstance(test, Case)]
    if cases and (len(cases) < len(found) or len({case.function for case in cases}) > 1):
        raise BadRow("its tests mix asserts, calls and standard input. Keep one kind.")
    if cases:
        return _with_cases(question, solution, cases)
    return _with_asserts(question, solution, list(map(str, found)), columns, most_bytes)


def _solution(columns: Mapping[str, Any]) -> str:
    """The reference solution. Of several, the first in Python 3 that is short."""
    values = (columns.get(name) if name != "solutions" else cell(columns, name) for name in _SOLUTION_COLUMNS)
    found = next((value for value in values if isinstance(value, str | list | dict)), "")
    if isinstance(found, dict):
        pairs = zip(found.get("language") or (), found.get("solution") or (), strict=False)
        found = [code for language, code in pairs if str(language) in _PYTHON_3]
    if isinstance(found, list):
        found = next((one for one in found if isinstance(one, str) and len(one) <= _SHORT_SOLUTION), "")
    code = with_line_feeds(found)
    return (fenced[1] if (fenced := _FENCED.fullmatch(code)) else code).rstrip()


def _with_cases(question: str, solution: str, cases: Sequence[Case]) -> CodeRow:
    pairs, function = tuple(case[:2] for case in cases), cases[0].function
    if not function:
        return CodeRow(
            f"{question}\nRead standard input, and print the result.", solution, CodeTests(cases=pairs)
        )
    if not function.isidentifier():
        raise BadRow("its fn_name is not a function's name. Repair it.")
    tests = CodeTests(names=(function,), cases=pairs, may_be_wrapped=cases[0].may_be_wrapped)
    return CodeRow(
        question if f"def {function}" in question else f"{question}\nDefine {function}.", solution, tests
    )


def _with_asserts(
    question: str, solution: str, asserts: list[str], columns: Mapping[str, Any], most_bytes: int
) -> CodeRow:
    entry = str(columns.get("entrypoint") or "").strip()
    setup = [str(test) for name in _SETUP_COLUMNS for test in read_tests(cell(columns, name))]
    source = "\n".join(setup + asserts)
    if (size := len(source.encode(errors="replace"))) > most_bytes:
        raise BadRow(f"its tests have {size:,} bytes, and the limit is {most_bytes:,}. Keep fewer of them.")
    tree = _parsed(source)
    if not (tree and any(map(_is_assertion, ast.walk(tree)))):
        raise BadRow(
            f"its tests {'have no assert' if tree else 'are not valid Python'}. {HOW_TO_WRITE_TESTS}"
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


def _is_assertion(node: ast.AST) -> bool:
    """An assert, or a call like `np.testing.assert_allclose`."""
    is_call = isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("assert")
    return is_call or isinstance(node, ast.Assert)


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
