"""Finds a worked solution's final answer. protocol/answers.md gives the rules, which peers share."""

import re
from collections.abc import Iterator
from itertools import pairwise

from swarmnode.data.answers.denials import is_denied, is_taken_back
from swarmnode.data.answers.languages import ANSWER_MARKER
from swarmnode.data.answers.markup import Span, after_thinking, boxes, unwrapped

OR = " or "  # joins answers that were given side by side
_MAX_CHARACTERS = 1000  # the limit for a stated answer, and for the text between two answers
_MAX_DENIED = 8  # denied answers that may follow the asserted answer
_LEAD_UP_CHARACTERS = 200  # how far before an answer its denial is looked for

_HEDGE = r"(?:or|maybe|perhaps|possibly|alternatively)\b"
_MARKER = re.compile(
    r"(?<!#)####(?!#)|^A:|<answer>|\banswer(?: to (?:the|this) \w+)?\**(?: is\b\**:?|:| =)(?:\*\*(?=\s))?"
    r"|^[#* ]{0,8}(?:final )?answer\**$|\b(?:correct|right) (?:option|choice)(?: is\b\**:?|:)"
    f"|{ANSWER_MARKER}",
    re.IGNORECASE | re.MULTILINE,
)
_STATED = re.compile(r"\s*(\$\$.+?\$\$|\\\[.+?\\\]|[^\n]+?(?=</answer>|\n|\Z))", re.DOTALL)
_NUMBER_OR_LETTER = re.compile(
    r"[-$*\d.,]*\d[$*.]*|[$*]*(?:(?:[Oo]ption|[Cc]hoice) )?\(?[A-J](?:[.)][$*]* .*|[$*.)]*)"
)
_AFTERWORD = re.compile(
    r"(?<=[\d$*})%])[.!] |(?<=\w\w\w\w)[.!] |\u3002|,? (?:because|since|which)\b"
    r"|(?<=\b[A-J])[.!] (?=[A-Z][a-z]* \S+ \S)"  # a sentence after a choice, and not that choice's own text
)
_CHOICE = re.compile(r"(?:[Oo]ption |[Cc]hoice )?\(?[A-J](?:[.)].*)?")
_SECOND_GUESS = re.compile(
    rf"(?:[\s$*.,;?()]|\\[)\]]){{0,12}}{_HEDGE}(?: {_HEDGE}| it is| it could be)* "
    r"((?:[-$\\(*]{0,4}\d|\(?(?-i:[A-J])\b)[^\n]{0,40}?)\)?(?:[.?] |[.?]?(?:\n|\Z))",
    re.IGNORECASE,
)
_FIRST_GUESS = re.compile(
    rf"(?:^|\b(?i:is|be|either):? |\n)[$*(]{{0,3}}(-?\d[\d,]*(?:\.\d+)?|[A-J])[$*)]{{0,3}},? "
    rf"{_HEDGE}(?: {_HEDGE})? (?:[$*]|\\[(\[]){{0,3}}\Z"
)
_CORRECTION = re.compile(
    r"\b(?:no|wait|actually|sorry|oops|correction)"
    r"(?:[,:.!]? (?:it|that)(?: is|['\u2019]s| (?:should|must) be)|[,:]) "
    r"\$?(-?\d[\d,]*(?:\.\d+)?|(?-i:[A-J]))\$?(?:[.!](?!\d)|\n|\Z)",
    re.IGNORECASE,
)
_FILLER = re.compile(
    rf"\b(?:{_HEDGE}|and|the|final|answer|it|is|could|be|also|[a-z])\b|\\\w*|\W", re.IGNORECASE
)
_NEW_THOUGHT = re.compile(r"[.!?]\s|\n|\b(?:wait|no|not|actually|wrong|sorry|so)\b", re.IGNORECASE)
_CONCLUSION = re.compile(r"(?:^|[.!] )(?:so|therefore|thus|hence)\b,? ((?:(?![.!] ).)+)$", re.IGNORECASE)
_SUBJECT = re.compile(rf"(?!.*\b{_HEDGE}).* (?:is|are|equals):? ", re.IGNORECASE)


def final_answer(completion: str) -> str | None:
    """The last boxed or stated answer that a completion asserts, or None if it has none or retracts it.

    Answers given side by side are joined with "or", so a hedge is right only if all its answers are right.
    """
    text = after_thinking(completion).rstrip()
    if not (claims := claimed_answers(text)):
        return _unmarked_answer(text)
    denied: list[str] = []
    # The second box of "\boxed{18}, not \boxed{17}" is no answer.
    while claims and is_denied(_lead_up(text, claims[-1])):
        denied.append(unwrapped(claims.pop().content))
        if len(denied) > _MAX_DENIED:
            return None
    if not claims or (last := unwrapped(claims[-1].content)) in denied:
        return None
    rest = text[claims[-1].end :]
    if is_taken_back(last, rest):
        return None
    beside = [claims[-1]]
    for earlier, later in reversed(list(pairwise(claims))):
        gap = text[earlier.end : later.start]
        is_final_choice = (
            "\n" in gap and _CHOICE.fullmatch(last) and not re.search(_HEDGE, gap, re.IGNORECASE)
        )
        if is_final_choice or not _side_by_side(gap):
            break
        beside.append(earlier)
    answers = [claim.content for claim in reversed(beside)]
    if guess := _FIRST_GUESS.search(_lead_up(text, beside[-1])):
        answers.insert(0, guess[1])
    if guess := _SECOND_GUESS.match(rest) or _CORRECTION.search(rest):
        answers.append(guess[1])
    return OR.join(dict.fromkeys(map(unwrapped, answers)))


def _lead_up(text: str, claim: Span) -> str:
    return text[max(0, claim.start - _LEAD_UP_CHARACTERS) : claim.start]


def claimed_answers(text: str) -> list[Span]:
    """The boxed and stated answers in `text`, in order.

    If the text has a box, a statement must give a number or a letter: "the answer is right" does not count.
    """
    found, stated = boxes(text), _statements(text)
    if found:
        stated = (claim for claim in stated if _NUMBER_OR_LETTER.fullmatch(unwrapped(claim.content[:40])))
    return sorted([*found, *stated])


def _statements(text: str) -> Iterator[Span]:
    markers = list(_MARKER.finditer(text))
    for marker, end in zip(markers, [*(later.start() for later in markers[1:]), len(text)], strict=False):
        if not (stated := _STATED.match(text, marker.end(), min(end, marker.end() + _MAX_CHARACTERS))):
            continue
        content = _AFTERWORD.split(stated[1], 1)[0]
        is_heading = (
            marker[0] == "####" and re.match(r"\W*(?:\d\. )?[^\W\d]", stated[1]) and stated.end() < len(text)
        )
        if content.strip("*:. ") and not is_heading:
            yield Span(marker.start(), stated.start(1) + len(content), content.strip())


def _side_by_side(gap: str) -> bool:
    return len(gap) < _MAX_CHARACTERS and not (_NEW_THOUGHT.search(gap) and _FILLER.sub("", gap))


def _unmarked_answer(text: str) -> str | None:
    """The answer of a text that marks no answer: a final "So ..." sentence, or a last line on its own."""
    *earlier, last = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if not 0 < len(last) <= _MAX_CHARACTERS:
        return None
    if conclusion := _CONCLUSION.search(last):
        subject = _SUBJECT.match(conclusion[1])
        if subject and is_denied(subject[0]):
            return None
        return unwrapped(conclusion[1][subject.end() if subject else 0 :])
    is_alone = not earlier or (len(last.split()) == 1 and len(earlier[-1].split()) > 2)
    return unwrapped(last) if is_alone else None
