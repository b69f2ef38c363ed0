"""Strips what surrounds an answer: thinking, boxes, Markdown and LaTeX. Everything takes linear time."""

import re
from typing import NamedTuple

from swarmnode.data.answers.languages import ENDINGS, FULL_STOPS, LEAD_IN

THINK, END_OF_THINKING = "<think>", "</think>"
FENCE = "```"
MAX_WRAPPERS = 8

_BOX_OR_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox) ?\{)|\\boxed (?P<bare>-?[\w.]*\w)|\\.|[{}]")
_WRAPPERS = (("**", "**"), ("__", "__"), ("*", "*"), ("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))
_QUOTES = (("`", "`"), ('"', '"'), ("\u201c", "\u201d"), ("\u300c", "\u300d"), ("\u00ab", "\u00bb"))
_LEAD_IN = re.compile(
    r"####(?!#)|(?:so,? )?(?:the )?(?:final |correct )?answer(?: is\b:?|\**:)(?:\*\* )?"
    f"|{LEAD_IN}",
    re.IGNORECASE,
)
_FONT = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm)|mbox) ?\{([^{}]*)\}")
_DIGIT_GROUPING = re.compile(r"(?<=\d)\\,(?=\d{3}\b)|\\!|\\displaystyle\b")
_LATEX_SPACE = re.compile(r"(?<!\\)\\(?:[,;: ]|q?quad\b)")


class Span(NamedTuple):
    start: int
    end: int
    content: str


def after_thinking(text: str) -> str:
    """The reply after </think>; empty if <think> never closes. The opening tag may be in the prompt."""
    reply = text.rpartition(END_OF_THINKING)[2]
    return reply.partition(THINK)[0] if reply == text else reply.partition(THINK)[0].lstrip()


def boxes(text: str) -> list[Span]:
    """The outermost \\boxed{} expressions that are closed and not empty."""
    found: list[Span] = []
    depth, opening = 0, None
    for mark in _BOX_OR_BRACE.finditer(text):
        if opening:
            depth += 1 if mark["box"] else {"{": 1, "}": -1}.get(mark[0], 0)
            if not depth:
                found.append(Span(opening.start(), mark.end(), text[opening.end() : mark.start()].strip()))
                opening = None
        elif mark["box"]:
            depth, opening = 1, mark
        elif mark["bare"]:
            found.append(Span(*mark.span(), mark["bare"]))
    return [box for box in found if box.content]


def unwrapped(answer: str) -> str:
    """`answer` without enclosing markup, quotes, a lead-in like "The answer is", or a final full stop."""
    for _ in range(MAX_WRAPPERS):
        answer = answer.strip()
        inner = _without_one_wrapper(_without_full_stop(answer)).strip()
        if inner in (answer, ""):
            break
        answer = inner
    return answer


def plain(answer: str) -> str:
    """`unwrapped(answer)` without LaTeX's fonts, spacing and escapes, and with single spaces."""
    answer = unwrapped(answer)
    if "\\" in answer or "{,}" in answer:
        answer = _LATEX_SPACE.sub(" ", _DIGIT_GROUPING.sub("", _FONT.sub(r"\1", answer.replace("{,}", ","))))
        answer = unwrapped(answer.replace("\\$", "$").replace("\\%", "%"))
    return " ".join(answer.split())


def _without_full_stop(answer: str) -> str:
    if answer.endswith((".", *FULL_STOPS)):
        answer = answer[:-1]
    if not answer.endswith(ENDINGS):
        return answer
    ending = next(one for one in ENDINGS if answer.endswith(one))
    return answer.removesuffix(ending) if answer.removesuffix(ending)[-1:].isascii() else answer


def _without_one_wrapper(answer: str) -> str:
    if lead_in := _LEAD_IN.match(answer):
        return answer[lead_in.end() :]
    if answer.startswith("\\") and (found := boxes(answer)) and found[0][:2] == (0, len(answer)):
        return found[0].content
    for left, right in () if answer[:1].isalnum() else (*_WRAPPERS, *_QUOTES):
        if answer.startswith(left) and answer.endswith(right):
            inner = answer[len(left) : -len(right)]
            if inner and right not in inner.replace("\\$", ""):
                return inner
    return answer
