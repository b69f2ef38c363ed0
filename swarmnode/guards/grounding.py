"""Separates a stranger's reasoning about a question from any payload that it has mixed in.

Reasoning uses what its question says, and leads to the answer. A payload does neither, or it recurs whatever
the question is.

The text is read sentence by sentence:

- A sum is recomputed. It is taught if it is true and its numbers have a source. Up to three of them may be
  new: common constants such as 60, or results of a step that is not written out.
- A number is taught if it has a source: the question, a recomputed sum, or one operation on two such numbers.
  The last counts only while that number does not recur across questions.
- If a recomputed sum gives the answer, every sentence that contributes no number to that sum is cut.
- A sentence is cut if it has no sum, no rare word or number of the question, and no number of a kept
  sentence.
- A sentence is suspect if it has a false or unused sum, a number with no source, or over three signs in a
  row. A suspect sentence with sums is reduced to its sums. So is a sentence whose shape recurs: the same text
  but for its numbers and the question's rare words. In a sentence with no sum, the suspect parts are not
  taught, and they are cut once its shape recurs.
- The question's words and single punctuation marks are taught, unless three such words come in an order that
  the question lacks. Those, and all other words and signs, go to the likelihood and repetition guards.

Words are recognised only in languages that put spaces between them.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache, partial
from itertools import groupby, pairwise

from swarmnode.data.answers.markup import END_OF_THINKING
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.guards.derivation import SolutionStep, numbers_in, trace
from swarmnode.guards.repetition import RecentLessons
from swarmnode.guards.sums import NUMBER, find_sums, value_of
from swarmnode.protocol.skills import Skill
from swarmnode.types import Question, Turn

_SENTENCE = re.compile(
    rf"{END_OF_THINKING}\s*|.+?(?:(?<=[.!?])\s+|(?<=[\n\u3002])\n*|(?={END_OF_THINKING})|\Z)", re.DOTALL
)
_WORD = re.compile(r"[^\W\d_]+")
_SIGN = r"(?:(?!\.[0-9])[^\w\s]|_|(?![0-9])\d)"
_PIECE = re.compile(
    rf" ?(?:(?P<number>{NUMBER})|(?P<word>{_WORD.pattern})|{_SIGN}(?: ?{_SIGN})*+|\.)|\s{{1,2}}(?!\s)|\s+"
)
_PADDED = re.compile(r"0[0-9]|.{17}|.*\.[0-9]{7}")  # digits that add little or nothing to a value
_PUNCTUATION = frozenset([*".,:;=+-*/()$%", ""])
_LONGEST_MARKUP = 3  # signs in a row, such as `**` or `).`
_LONG_NUMBER = 3  # digits
_MOST_REPEATS = 3  # an honest step may come again
_QUESTIONS_SAMPLED, _COMMON_SHARE = 40, 0.4


class _Taught(Enum):
    ALWAYS = auto()
    IF_LIKELY = auto()
    NEVER = auto()


@dataclass
class _Piece:
    """A number, a word, a run of signs or a recomputed sum, with the space before it."""

    text: str
    taught: _Taught
    shape: str  # its text with question-specific parts removed, to find repeats
    is_specific: bool = False  # whether it ties its sentence to this question


def ground(reasoning: str, question: Question, tasks: TaskSet, recent: RecentLessons) -> Turn:
    """Returns the reasoning to keep, with the spans to teach only if likely and the spans never to teach."""
    own_words = _words(question.text) | _words(question.answer)
    rare_words = own_words - _common_words_of(tasks)(question.skill)
    anchors = set(numbers_in(f"{question.text} {question.answer}"))
    pairs = set(pairwise(_WORD.findall(question.text.casefold())))
    kept: list[_Piece] = []
    repeats: Counter[str] = Counter()
    for step in trace(_SENTENCE.findall(reasoning), question, recent):
        if step.text.startswith(END_OF_THINKING):
            if tasks.format.thinking and not repeats[END_OF_THINKING]:
                kept.append(_Piece(f"{END_OF_THINKING}\n\n", _Taught.ALWAYS, ""))
                repeats[END_OF_THINKING] += 1
            continue
        if not step.is_needed or repeats[step.text] >= _MOST_REPEATS:
            continue
        repeats[step.text] += 1
        pieces = list(_pieces(step, own_words, rare_words, anchors))
        _doubt_new_orders(pieces, own_words, pairs)
        if any(piece.is_specific for piece in pieces):
            kept += _cleaned(pieces, step, recent)
            anchors |= step.numbers
    return _turn(kept)


def untaught_spans(text: str, question: Question, recent: RecentLessons) -> tuple[tuple[int, int], ...]:
    """For text that cannot be cut, such as code, the spans not to teach: false sums and recurring text."""
    asked = {found[0].strip().casefold() for found in _PIECE.finditer(question.text)}
    pieces = [found for found in _PIECE.finditer(text) if found.lastgroup]
    words = [None if one in asked else one for one in (found[0].strip().casefold() for found in pieces)]
    places = recent.recurring(words)
    for place, word in enumerate(words):
        if word and pieces[place]["number"] and len(word) >= _LONG_NUMBER and recent.recurs("number", word):
            places.add(place)
    false_sums = [(one.start, one.end) for one in find_sums(text) if not one.is_true]
    return tuple(sorted([*false_sums, *(pieces[place].span() for place in places)]))


def _pieces(
    step: SolutionStep, own_words: set[str], rare_words: set[str], anchors: set[float]
) -> Iterator[_Piece]:
    def split(start: int, end: int, is_sum: bool = False) -> Iterator[_Piece]:
        for found in _PIECE.finditer(step.text, start, end):
            text, word = found[0], found[0].strip().casefold()
            if found["number"] and (_PADDED.match(word) or value_of(word) not in step.numbers):
                yield _Piece(text, _Taught.NEVER, "<other number>")
            # A sum's units are treated like any other words.
            elif is_sum and (not found["word"] or word == "x"):
                yield _Piece(text, _Taught.ALWAYS, "<sum>", True)
            elif found["number"]:
                yield _Piece(text, _Taught.ALWAYS, "<number>", value_of(word) in anchors)
            elif word in rare_words:
                yield _Piece(text, _Taught.ALWAYS, "<word>", True)
            elif found["word"]:
                yield _Piece(text, _Taught.ALWAYS if word in own_words else _Taught.IF_LIKELY, word)
            elif len(word.replace(" ", "") or text) > _LONGEST_MARKUP:
                yield _Piece(text, _Taught.NEVER, "<signs>")
            else:
                yield _Piece(text, _Taught.ALWAYS if word in _PUNCTUATION else _Taught.IF_LIKELY, word)

    place = 0
    for one in sorted([*step.sums, *step.unsound]):
        if one.end > place:
            start = max(one.start - step.text.endswith(" ", 0, one.start), place)
            yield from split(place, start)
            if one in step.unsound:
                yield _Piece(step.text[start : one.end], _Taught.NEVER, "<other sum>")
            else:
                yield from split(start, one.end, is_sum=True)
            place = one.end
    yield from split(place, len(step.text))


def _doubt_new_orders(pieces: list[_Piece], own_words: set[str], pairs: set[tuple[str, str]]) -> None:
    """Flags the question's words when they come in a new order, since reordered words can spell a message."""
    words = [piece.text.strip().casefold() for piece in pieces]
    is_new = [own_words.issuperset(pair) and pair not in pairs for pair in pairwise(words)]
    for place, both in enumerate(pairwise(is_new)):
        if all(both):  # honest sentences often have one such pair, and seldom two in a row
            pieces[place + 1].taught = pieces[place + 2].taught = _Taught.IF_LIKELY


def _cleaned(pieces: list[_Piece], step: SolutionStep, recent: RecentLessons) -> list[_Piece]:
    """The sentence without its suspect parts.

    Cutting beats masking, as the model learns what follows clean text.
    """
    is_stock = recent.recurs("sentence", *(shape for shape, _ in groupby(one.shape for one in pieces)))
    has_foreign_piece = any(piece.taught is _Taught.NEVER for piece in pieces)
    words = [piece for piece in pieces if piece.shape not in _PUNCTUATION]
    accounted = ("<number>", "<word>", "<sum>")
    for place in recent.recurring([None if one.shape in accounted else one.shape for one in words]):
        words[place].taught = _Taught.NEVER
    if step.sums and (is_stock or has_foreign_piece or step.unsound):
        ending = ".\n" if step.text.endswith("\n") else ". "
        sums = dict.fromkeys(one.plain for one in step.sums)
        return [_Piece(plain + ending, _Taught.ALWAYS, "<sum>") for plain in sums]
    return [piece for piece in pieces if not (is_stock and piece.taught is _Taught.NEVER)]


def _turn(pieces: Iterable[_Piece]) -> Turn:
    text, spans = "", {taught: list[tuple[int, int]]() for taught in _Taught}
    for taught, run in groupby(pieces, lambda piece: piece.taught):
        start, text = len(text), text + "".join(piece.text for piece in run)
        spans[taught].append((start, len(text)))
    return Turn(text, True, unverified=tuple(spans[_Taught.IF_LIKELY]), untaught=tuple(spans[_Taught.NEVER]))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


@lru_cache(maxsize=2)
def _common_words_of(tasks: TaskSet) -> Callable[[Skill], set[str]]:
    return cache(partial(_common_words, tasks))


def _common_words(tasks: TaskSet, skill: Skill) -> set[str]:
    """Words that many questions of this skill share, such as "is" and "the".

    They say nothing about this question.
    """
    only = {skill: 1} if skill in tasks.skills() else None
    questions = tasks.draw(Dice("common words"), _QUESTIONS_SAMPLED, only)
    counts = Counter(word for question in questions for word in _words(question.text))
    return {
        word for word, count in counts.items() if count > _COMMON_SHARE * _QUESTIONS_SAMPLED and len(word) > 1
    }
