"""Parses an answer into the value that a check compares. Each reader returns None for what it cannot read."""

import json
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Any, NoReturn

from swarmnode.data.import_state import quoted_excerpt

MAX_JSON_DEPTH = 32
_BLANKS = " \t\r\n"
_GAP = re.compile(r"[ \t\r\n]+")
_LETTER = re.compile(r"\(([a-z])\)|([a-z])\)?")


def read_exact(text: str) -> str | None:
    return text.strip(_BLANKS).replace("\n", " ") or None


def read_cased(text: str) -> str | None:
    """The words with single spaces between them, and without a final full stop. Letter case is kept."""
    words = _GAP.sub(" ", unicodedata.normalize("NFC", text)).strip(" ")
    return words.removesuffix(".") or words or None


def read_text(text: str) -> str | None:
    words = read_cased(text)
    return words and words.casefold()


def read_choice(text: str) -> str | None:
    match = _LETTER.fullmatch(read_text(text) or "")
    return match and (match[1] or match[2])


def read_json(text: str) -> object:
    try:
        value = json.loads(
            text,
            parse_int=Decimal,
            parse_float=Decimal,
            parse_constant=_refuse,
            object_pairs_hook=unique_keys,
        )
        return _with_types(value, 0)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON decoder's `object_pairs_hook` that refuses an object with a repeated key."""
    if len(found := dict(pairs)) < len(pairs):
        twice, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {quoted_excerpt(twice)} comes twice")
    return found


def _refuse(word: str) -> NoReturn:
    raise ValueError(word)


def _with_types(value: Any, depth: int) -> object:
    """Pairs each scalar with its type, because True == 1 in Python but not in JSON."""
    if depth > MAX_JSON_DEPTH:
        _refuse("too deep")
    if isinstance(value, dict):
        return {key: _with_types(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_types(item, depth + 1) for item in value]
    return type(value), value
