"""Finds the final code in a reply. It uses patterns, as peers' versions of Python parse differently."""

import re
from collections.abc import Iterator, Sequence
from textwrap import dedent

_BLOCK = re.compile(
    r"(?P<fence>`{3,8}+|~{3,8}+)[ \t]*+(?P<language>[\w+-]*+)[^\n`]{0,80}\n(?P<code>.*?)(?:(?P=fence)|\Z)",
    re.DOTALL,
)
_LIKE_CODE = re.compile(
    r"^[ \t]*+(?:def|class|import|from|return|for|while)\b|\b(?:print|input|write)\(", re.MULTILINE
)
_PRINTS = re.compile(r"\b(?:print|write|writelines)\b")
# A line that starts in the first column, with its decorators and all that is indented below it.
_STATEMENT = re.compile(r"^(?:@.*\n){0,8}\w.*(?:\n(?:[ \t)\]}#].*|$))*+", re.MULTILINE)
_DEFINITION = re.compile(r"(?:@.*\n)*+(?:(?:def|class) ++(\w+)|(\w++) *+=(?!=|.*(?:input|stdin)))")
_WORD = re.compile(r"\w+")
_MOST_BLOCKS = 16


def find_code(reply: str, names: Sequence[str]) -> str:
    """The last block that defines `names[0]`, or else the last that prints. An example often follows.

    Imports and helpers that it lacks are taken from the blocks before it. A reply with no block is all code.
    """
    if not (fenced := list(_blocks(reply))):
        return reply
    blocks = [
        code
        for language, code in fenced
        if language.startswith("py") or (not language and _LIKE_CODE.search(code))
    ]
    if not (blocks := blocks[-_MOST_BLOCKS:]):
        return fenced[0][1]
    name = re.escape(names[0]) if names else None
    is_wanted = (
        re.compile(rf"^(?:[ \t]*+def +{name}\b|class +{name}\b|{name} *=)", re.MULTILINE) if name else _PRINTS
    )
    last = max(
        (place for place, code in enumerate(blocks) if is_wanted.search(code)), default=len(blocks) - 1
    )
    return _with_helpers(blocks[last], blocks[:last])


def _blocks(reply: str) -> Iterator[tuple[str, str]]:
    """Yields (language, code). A block in a list loses its indent, but a function's body keeps its own."""
    for block in _BLOCK.finditer(reply):
        margin = reply[max(0, block.start() - 16) : block.start()].rpartition("\n")[2]
        code = block["code"].replace("\r\n", "\n")
        is_indented = bool(margin) and not margin.strip(" \t-*.0123456789")
        yield block["language"].lower(), dedent(code) if is_indented else code


def _with_helpers(code: str, earlier: Sequence[str]) -> str:
    if code[:1].isspace() and not code.startswith("\n"):  # a function's body, which must follow its signature
        return code
    used, defined = set(_WORD.findall(code)), {_defined(one) for one in _STATEMENT.findall(code)}
    statements = [one for block in earlier for one in _STATEMENT.findall(block)]
    latest = {
        name: place for place, one in enumerate(statements) if (name := _defined(one)) and name not in defined
    }
    kept, wanted = set[int](), list(used)
    while wanted:
        if (place := latest.pop(wanted.pop(), None)) is not None:
            kept.add(place)
            wanted += (words := _WORD.findall(statements[place]))
            used.update(words)
    for place, statement in enumerate(statements):
        imported = set(_WORD.findall(statement.partition("import ")[2]))
        if (
            statement.startswith(("import ", "from "))
            and (imported & used or "*" in statement)
            and statement.strip() not in code
        ):
            kept.add(place)
    return "".join(f"{statements[place]}\n" for place in sorted(kept)) + code


def _defined(statement: str) -> str | None:
    """The name of a function, a class, or a constant that reads no input."""
    found = _DEFINITION.match(statement)
    return found and (found[1] or found[2])
