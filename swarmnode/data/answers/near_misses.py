"""Finds files on which a forgiving check would reward wrong answers, and names a stricter check.

The text check ignores letter case, and every check but `exact` ignores markup. That is wrong for a file whose
task is to change case or markup, such as `hello` -> `HELLO` or `1234567` -> `1,234,567`.
"""

import re
from collections import defaultdict

from swarmnode.data.answers.answer_values import read_cased, read_text
from swarmnode.data.answers.markup import plain
from swarmnode.data.answers.numbers import read_number

_ROWS_SAMPLED = 2000
_LONGEST_ANSWER = 200
_SHARE_OF_REWRITES = 0.5
_SHARE_OF_SYMBOLS = 0.05
_SHORT_LABELS = ("no", "ok", "na")  # "No" beside "NO" is careless typing, and not two symbols
_BEFORE_THE_INPUT = re.compile(r": |\n")


class NearMisses:
    def __init__(self) -> None:
        self._rows: list[tuple[str, str]] = []

    def add(self, question: str, answer: str) -> None:
        if len(self._rows) < _ROWS_SAMPLED and len(answer) <= _LONGEST_ANSWER:
            self._rows.append((question, answer))

    def stricter_check(self, check: str) -> tuple[str, str] | None:
        """A check to use in place of `check`, with the reason, or None if `check` will do."""
        if check not in ("text", "number") or not self._rows:
            return None
        most = _SHARE_OF_REWRITES * len(self._rows)
        if sum(_only_changes_markup(*row) for row in self._rows) >= most:
            return "exact", "most answers differ from their questions only in punctuation or spacing"
        # Count distinct answers: many rows share a class label, which a question may list in another case.
        recased = {answer for question, answer in self._rows if _changes_case(question, answer)}
        if check == "text" and len(recased) >= _SHARE_OF_REWRITES * len(set(self._rows)):
            return "cased", "most answers are words of their questions in another letter case"
        if check == "text" and self._count_symbols() >= _SHARE_OF_SYMBOLS * len(self._rows):
            return "cased", "some answers differ from each other only in letter case"
        return None

    def _count_symbols(self) -> int:
        """Counts the rows whose answers differ by letter case alone, like Co and CO, or AaBb and AABb."""
        spellings = defaultdict(list)
        for _, answer in self._rows:
            spellings[answer.casefold()].append(answer)
        return sum(
            len(answers)
            for folded, answers in spellings.items()
            if len({answer[1:] for answer in answers}) > 1
            and folded not in _SHORT_LABELS
            and (len(folded) == 2 or any(map(_has_inner_capital, answers)))
        )


def _has_inner_capital(answer: str) -> bool:
    return not answer.isupper() and any(word[1:] != word[1:].lower() for word in answer.split())


def _input_of(question: str) -> str:
    """The text that a question asks to rewrite: what follows its last colon or line break, or all of it."""
    return _BEFORE_THE_INPUT.split(question)[-1].strip()


def _only_changes_markup(question: str, answer: str) -> bool:
    text = _input_of(question)
    if (number := read_number(plain(answer))) is not None:
        return text.removesuffix(".") != answer and read_number(text) == number
    return text != answer and read_cased(plain(text)) == read_cased(plain(answer))


def _changes_case(question: str, answer: str) -> bool:
    """Whether the answer is text of the question in another letter case.

    Within a sentence, a change of initials does not count: "Dog" answers "Is it a cat or a dog?".
    """
    if answer in question or answer.casefold() not in question.casefold():
        return False
    if read_text(plain(_input_of(question))) == read_text(plain(answer)):
        return True
    return _with_small_initials(answer) not in _with_small_initials(question)


def _with_small_initials(text: str) -> str:
    return re.sub(r"\b\w", lambda initial: initial[0].lower(), text)
