"""The built-in tools. Peers repeat each call to verify it, so changing a tool's output needs a new name."""

import json
import logging
import re
import sqlite3
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from swarmnode.envs.sandbox.runtime import run_program
from swarmnode.errors import RepeatedWarnings, Unscorable

_RESULTS = 3
_MAX_WORDS = 32
_warnings = RepeatedWarnings(logging.getLogger(__name__))


class Signature(NamedTuple):
    description: str
    argument: str


SIGNATURES = {
    "python": Signature("Runs Python code, and returns what it prints. Each call starts afresh.", "code"),
    "calculator": Signature("Works out an arithmetic expression, such as (3 + 4) * 12.", "expression"),
    "search": Signature("Finds the documents that best match some words.", "query"),
}
IN_THE_SANDBOX = frozenset({"python", "calculator"})


def schema(name: str) -> str:
    description, argument = SIGNATURES[name]
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    function = {"name": name, "description": description, "parameters": parameters}
    return json.dumps({"type": "function", "function": function})


def python(code: str, fuel: int) -> str:
    ran = run_program(code, "", fuel, echo=True)
    return f"{ran.output}{ran.error}".strip() or "It printed nothing."


def calculator(expression: str, fuel: int) -> str:
    # Twelve digits hide the rounding of floats.
    shown = "print(f'{value:.12g}' if isinstance(value, float) else value)"
    return python(
        f"from math import *\nvalue = eval({expression.strip().replace('^', '**')!r})\n{shown}", fuel
    )


class Search:
    """BM25 over a task's documents, which are indexed at the first query."""

    def __init__(self, documents: Callable[[], Iterable[str]]) -> None:
        self._documents, self._lock = documents, threading.Lock()
        self._index: sqlite3.Connection | None = None

    def __call__(self, query: str) -> str:
        """The documents that best match `query`. Raises Unscorable."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", query)[:_MAX_WORDS])
        best = "SELECT text FROM documents WHERE documents MATCH ? ORDER BY rank, rowid LIMIT ?"
        try:
            with self._lock:
                self._index = self._index or self._new_index()
                found = self._index.execute(best, (words, _RESULTS)).fetchall() if words else []
        except sqlite3.Error as error:  # such as a full disk
            _warnings.warn("The tool search failed, so the episode is left out: %s.", error)
            raise Unscorable(str(error)) from None
        return "\n\n".join(text for (text,) in found) or "Nothing was found."

    def _new_index(self) -> sqlite3.Connection:
        index = sqlite3.connect("", check_same_thread=False)
        index.execute("CREATE VIRTUAL TABLE documents USING fts5(text, tokenize=porter)")
        index.executemany("INSERT INTO documents VALUES (?)", zip(dict.fromkeys(self._documents())))
        return index
