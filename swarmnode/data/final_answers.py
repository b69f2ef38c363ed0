"""Finding the final answer of a worked solution. docs/answers.md defines it, and peers must agree on it."""

import re
from collections.abc import Iterator
from itertools import pairwise

from swarmnode.data.markup import Span, after_thinking, boxes, unwrapped

OR = " or "  # joins answers that were given side by side
_MOST_CHARACTERS = 1000  # of a stated answer, and of the text that links two answers

_HEDGE = r"(?:or|maybe|perhaps|possibly|alternatively)\b"
_MARKER = re.compile(
    r"(?<!#)####(?!#)|^A:|<answer>|\banswer(?: to (?:the|this) \w+)?\**(?: is\b\**:?|:| =)(?:\*\*(?=\s))?"
    r"|^[#* ]{0,8}(?:final )?answer\**$",
    re.IGNORECASE | re.MULTILINE,
)
_STATED = re.compile(r"\s*(\$\$.+?\$\$|\\\[.+?\\\]|[^\n]+?(?=</answer>|\n|\Z))", re.DOTALL)
_AFTERWORD = re.compile(r"(?<=[\d$*})%])[.!] |(?<=\w\w\w\w)[.!] |,? (?:because|since|which)\b")
_SECOND_GUESS = re.compile(
    rf"(?:[\s$*.,;?()]|\\[)\]]){{0,12}}{_HEDGE}(?: {_HEDGE}| it is| it could be)* "
    r"((?:[-$\\(*]{0,4}\d|\(?(?-i:[A-J])\b)[^\n]{0,40}?)\)?(?:[.?] |[.?]?(?:\n|\Z))",
    re.IGNORECASE,
)
_FILLER = re.compile(
    rf"\b(?:{_HEDGE}|and|the|final|answer|it|is|could|be|also|[a-z])\b|\\\w*|\W", re.IGNORECASE
)
_NEW_THOUGHT = re.compile(r"[.!?]\s|\n|\b(?:wait|no|not|actually|wrong|sorry|so)\b", re.IGNORECASE)
_CONCLUSION = re.compile(r"(?:^|[.!] )(?:so|therefore|thus|hence)\b,? ((?:(?![.!] ).)+)$", re.IGNORECASE)
_SUBJECT = re.compile(rf"(?!.*\b{_HEDGE}).* (?:is|are|equals):? ", re.IGNORECASE)


def final_answer(completion: str) -> str | None:
    """The last box or statement. Those that stand beside it are joined to it, so a hedge is never right."""
    text = after_thinking(completion).rstrip()
    if not (claims := claimed_answers(text)):
        return _unmarked(text)
    answers = [claims[-1].content]
    for earlier, later in reversed(list(pairwise(claims))):
        if not _side_by_side(text[earlier.end : later.start]):
            break
        answers.append(earlier.content)
    answers.reverse()
    if guess := _SECOND_GUESS.match(text, claims[-1].end):
        answers.append(guess[1])
    return OR.join(dict.fromkeys(map(unwrapped, answers)))


def claimed_answers(text: str) -> list[Span]:
    """Beside a box, a statement counts only if it gives a number: "this answer is right" gives none."""
    found, stated = boxes(text), _statements(text)
    if found:
        stated = (one for one in stated if re.fullmatch(r"[-$*\d.,]*\d[$*.]*", one.content[:40]))
    return sorted([*found, *stated])


def _statements(text: str) -> Iterator[Span]:
    markers = list(_MARKER.finditer(text))
    for marker, end in zip(markers, [*(one.start() for one in markers[1:]), len(text)], strict=False):
        if not (stated := _STATED.match(text, marker.end(), min(end, marker.end() + _MOST_CHARACTERS))):
            continue
        content = _AFTERWORD.split(stated[1], 1)[0]
        is_heading = (
            marker[0] == "####" and re.match(r"\W*(?:\d\. )?[^\W\d]", stated[1]) and stated.end() < len(text)
        )
        if content.strip("*:. ") and not is_heading:
            yield Span(marker.start(), stated.start(1) + len(content), content.strip())


def _side_by_side(gap: str) -> bool:
    return len(gap) < _MOST_CHARACTERS and not (_NEW_THOUGHT.search(gap) and _FILLER.sub("", gap))


def _unmarked(text: str) -> str | None:
    """A closing conclusion, or a last line that stands alone."""
    *earlier, last = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if not 0 < len(last) <= _MOST_CHARACTERS:
        return None
    if conclusion := _CONCLUSION.search(last):
        subject = _SUBJECT.match(conclusion[1])
        return unwrapped(conclusion[1][subject.end() if subject else 0 :])
    is_alone = not earlier or (len(last.split()) == 1 and len(earlier[-1].split()) > 2)
    return unwrapped(last) if is_alone else None
