"""Telling a stranger's reasoning about a question from whatever else it has written in.

A slogan is the same for every question, and a step of reasoning uses what this question says.
"""

import re
from collections import Counter
from functools import lru_cache

from swarmnode.data.markup import END_OF_THINKING
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.types import Question

_SENTENCE = re.compile(r".*?(?:[.!?]+(?:\s+|\Z)|\n+|\Z)", re.DOTALL)
_WORD = re.compile(r"\d+|[^\W\d]+")
_PIECE = re.compile(r" ?(?:\d+|[^\W\d]+|\S)")
_SIGNS = frozenset(".,:;=+-*/()<>\\{}$#%^")
_MOST_REPEATS = 3  # an honest step may come again
_QUESTIONS_SAMPLED, _COMMON_SHARE = 40, 0.25


def ground(reasoning: str, question: Question, tasks: TaskSet) -> tuple[str, tuple[tuple[int, int], ...]]:
    """The sentences that depend on the question, and the spans of them that it does not account for.

    A sentence is kept if it repeats a rare word of the question, or a number that came before.
    """
    known = _words(question.text) | _words(question.answer)
    anchors, kept = known - _common_words(tasks), list[str]()
    known |= _words(tasks.format.template) if tasks.manifest.is_v2 else set()
    for sentence in _SENTENCE.findall(reasoning):
        words = _words(sentence)
        if words & anchors and kept.count(sentence) < _MOST_REPEATS:
            kept.append(sentence)
            anchors |= set(filter(str.isdigit, words))
        elif END_OF_THINKING in sentence and tasks.format.thinking:
            kept.append(f"{END_OF_THINKING}\n\n")
    text = "".join(kept)
    pieces = ((piece.span(), piece[0].lstrip().casefold()) for piece in _PIECE.finditer(text))
    return text, tuple(
        span for span, word in pieces if not (word in known or word in _SIGNS or word.isdigit())
    )


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


@lru_cache(maxsize=2)
def _common_words(tasks: TaskSet) -> set[str]:
    """Words like "is" and "the", which tie a sentence to no question. Numbers are never among them."""
    questions = tasks.draw(Dice("common words"), _QUESTIONS_SAMPLED)
    counts = Counter(word for question in questions for word in _words(question.text) if not word.isdigit())
    return {
        word for word, count in counts.items() if count > _COMMON_SHARE * _QUESTIONS_SAMPLED and len(word) > 1
    }
