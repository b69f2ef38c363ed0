"""The built-in tools. Peers repeat each call, so a change of output needs a new `CHECKS_VERSION`."""

import json
import logging
import re
import sqlite3
import threading
import unicodedata
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from swarmnode.data.answers.languages import UNSPACED
from swarmnode.data.answers.numbers import CURRENCY_SIGNS
from swarmnode.envs.sandbox.runtime import run_program
from swarmnode.errors import RepeatedWarnings, Unscorable

_RESULTS = 3
_MAX_WORDS = 64
_SIGNS = str.maketrans(
    {"^": "**", "\u00d7": "*", "\u00b7": "*", "\u00f7": "/", "\u2212": "-"}
    | dict.fromkeys(CURRENCY_SIGNS, "")
)
_BRACKET_OR_NUMBER = re.compile(
    r"(?P<open>\w?\(|\[)|(?P<close>[)\]])|(?<![\w.])(?:(?P<percent>\d+(?:\.\d+)?)%(?!\s*[\w(])|[1-9]\d{0,2}(?:,\d{3})+(?!\d))"
)
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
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
    shown = "f'{value:.12g}' if isinstance(value, float) else value"
    reply = f"print('Error: give one expression.' if isinstance(value, tuple) else {shown})"
    return python(f"from math import *\nvalue = eval({_as_python(expression)!r})\n{reply}", fuel)


def _as_python(expression: str) -> str:
    """Rewrites arithmetic as people write it. In a function's arguments, a comma stays a separator."""
    text = unicodedata.normalize("NFKC", expression.replace("\u00b2", "^2").replace("\u00b3", "^3"))
    text = text.translate(_SIGNS).strip().rstrip("=? ")
    in_call: list[bool] = []  # for each open bracket

    def rewrite(found: re.Match[str]) -> str:
        if found["open"]:
            in_call.append(found["open"] != "(")
        elif found["close"]:
            del in_call[-1:]
        elif found["percent"]:
            return f"({found['percent']} / 100)"
        elif not (in_call and in_call[-1]):
            return found[0].replace(",", "")
        return found[0]

    return _BRACKET_OR_NUMBER.sub(rewrite, text)


def _indexed(text: str) -> str:
    """Scripts that have no spaces are indexed by each character and each pair of neighbours."""

    def pieces(run: re.Match[str]) -> str:
        return f" {' '.join([*run[0], *map(''.join, pairwise(run[0]))])} "

    return _UNSPACED_RUN.sub(pieces, text)


class Search:
    """BM25 over a task's documents, which are indexed at the first query."""

    def __init__(self, documents: Callable[[], Iterable[str]]) -> None:
        self._documents, self._lock = documents, threading.Lock()
        self._index: sqlite3.Connection | None = None

    def __call__(self, query: str) -> str:
        """The documents that best match `query`. Raises Unscorable."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", _indexed(query))[:_MAX_WORDS])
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
        index.execute("CREATE VIRTUAL TABLE documents USING fts5(words, text UNINDEXED, tokenize=porter)")
        rows = ((_indexed(text), text) for text in dict.fromkeys(self._documents()))
        index.executemany("INSERT INTO documents VALUES (?, ?)", rows)
        return index
