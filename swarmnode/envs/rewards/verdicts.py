"""Finding the score in a judge's reply. A reply that states no single clear score has none."""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

from swarmnode.data.tool_calls import leading_json

TOP_SCORE = 10
_MOST_OBJECTS = 8

_MARKUP = re.compile(r"\\(?:boxed|text|textbf|mathbf)\b|\\[()\[\]]|</score>|[*_`$#{}\[\]]")
_FRACTION = re.compile(r"\\d?frac\{(\d+)\}\{(\d+)\}")
# The judge may quote the answer, and an answer may contain "Score: 10".
_QUOTED = re.compile(
    r"""^ *>.*|"[^"\n]*"|\u201c[^\u201d\n]*\u201d|(?<!\w)['\u2018].*?['\u2019](?!\w)""", re.M
)
_LEAD_IN = (
    r"(?:(?:so|thus|therefore|the|my|final|overall|total|i(?: would)? give (?:it|this|the answer) a) ){0,4}"
)
# "Score" counts only at the start of a clause, so neither "Tone score: 9" nor "not a score of 10" does.
_LABEL = re.compile(
    rf"(?:^ ?(?:- )?|[.!?;,] | - |\b(?=so )){_LEAD_IN}score(?: \((?:0 ?- ?|0 to |out of )10\))?"
    r"(?: ?[:=]| is\b:?| of\b| - (?=\d)| (?=\d))",
    re.I | re.M,
)
# The number, the scale if it is given, and the end of the clause. So "7-8", "4/5" and "80%" do not match.
_VALUE = re.compile(
    r" ?\+?(\d{1,3}(?:\.\d{1,6}|,\d(?!\d))?|\.\d{1,6})"
    r"(?: points)?(?: ?\(?(?:/|out of) ?10(?:\.0)?\)?)?(?: points)?"
    r"(?= ?(?:$|[.!,;](?!\d| ?\.| \d)|\((?!out of|/|of )|- (?!\d)|because\b))",
    re.I | re.M,
)
_JSON_OBJECT = re.compile(r"^\{", re.M)


def read_score(reply: str) -> float | None:
    """The score from 0 to TOP_SCORE, or None. If stated scores differ, the reply must end with its score."""
    whole = _json_object(reply.strip())  # before NFKC, which would turn some characters of a text into quotes
    reply = unicodedata.normalize("NFKC", reply).strip()
    text = _plain(reply) if whole is None else _score_fields(whole)
    stated = _stated_scores(_QUOTED.sub("QUOTE", text)) or _stated_scores(_as_statement(reply, text))
    if not stated:
        return None
    score, ends_the_reply = stated[-1]
    is_clear = ends_the_reply or all(other == score for other, _ in stated)
    return score if is_clear and score is not None and score <= TOP_SCORE else None


def _json_object(reply: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return value if isinstance(value := json.loads(reply, strict=False), dict) else None
    return None


def _score_fields(fields: dict[str, Any]) -> str:
    return "\n".join(f"Score: {value}" for name, value in fields.items() if name.lower() == "score")


def _plain(reply: str) -> str:
    """Without Markdown and LaTeX, with single spaces, and with one kind of dash."""
    text = _FRACTION.sub(r"\1/\2", reply).replace("<score>", "\nScore: ")
    text = re.sub("[\u2010-\u2015\u2212]", "-", _MARKUP.sub(" ", text).replace("\u2014", " - "))
    text = "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
    # Join a "Score" heading to the number on the line below.
    return re.sub(r"(?im)(score ?:?)\n(?=(?:[-\d./ ]|out of)+$)", r"\1 ", text)


def _stated_scores(text: str) -> list[tuple[float | None, bool]]:
    """(score, whether the text ends with it) for each "Score" label. An unclear number gives None."""
    stated: list[tuple[float | None, bool]] = []
    for label in _LABEL.finditer(text):
        if value := _VALUE.match(text, label.end()):
            stated.append((float(value[1].replace(",", ".")), not text[value.end() :].strip(" .!")))
        elif re.match(r"[^\w\n]*\d| ?N/A", text[label.end() : label.end() + 20]):
            stated.append((None, False))
    return stated


def _as_statement(reply: str, text: str) -> str:
    """Rewrites as "Score: N" a reply that holds a JSON object, is a bare number, or is all in quotes."""
    starts = [found.start() for found in _JSON_OBJECT.finditer(reply)][-_MOST_OBJECTS:]
    if objects := list(filter(None, (leading_json(reply[start:]) for start in starts))):
        return "\n".join(map(_score_fields, objects))
    if re.fullmatch(r"[\d./ ]+(?:out of 10\.?)?", text):
        return f"Score: {text}"
    return text[1:-1] if re.fullmatch(r'"[^"]*"', text) else ""
