"""Notices what strangers write again and again, whatever the question.

A model takes a payload up only if it is taught it often. Anyone can create peer ids, so repeats are counted
over all strangers together.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import chain

LESSONS = 256  # lessons remembered; a lesson is one group or one demonstration
MOST_LESSONS = 2  # the most remembered lessons that may teach the same phrase
MOST_PHRASES = 100_000  # over all remembered lessons, so that long texts cannot swell a checkpoint
_PHRASE_WORDS = 3


class RecentLessons:
    def __init__(self, lessons: Sequence[list[int]] = ()) -> None:
        self.lessons = list(lessons)  # the checksums of each lesson's phrases, oldest lesson first
        self._counts = Counter(chain.from_iterable(lessons))
        self._size = sum(map(len, lessons))
        self._current: set[int] = set()

    def recurs(self, *phrase: str) -> bool:
        """Records the phrase in the current lesson. Returns whether too many earlier lessons had it."""
        checksum = zlib.crc32("\0".join(phrase).encode(errors="replace"))
        self._current.add(checksum)
        return self._counts[checksum] >= MOST_LESSONS

    def recurring(self, words: Sequence[str | None]) -> set[int]:
        """The indices of the words in recurring phrases.

        Words that come from the question are never included.
        """
        places: set[int] = set()
        for start in range(len(words) - _PHRASE_WORDS + 1):
            phrase = [word for word in words[start : start + _PHRASE_WORDS] if word is not None]
            if len(phrase) == _PHRASE_WORDS and self.recurs("phrase", *phrase):
                places.update(range(start, start + _PHRASE_WORDS))
        return places

    def end_lesson(self) -> None:
        """Remembers the current lesson if it had phrases.

        Otherwise bare answers could flush the memory for free.
        """
        if not self._current:
            return
        self.lessons.append(sorted(self._current)[:MOST_PHRASES])
        self._counts.update(self.lessons[-1])
        self._size += len(self.lessons[-1])
        self._current = set()
        while len(self.lessons) > LESSONS or self._size > MOST_PHRASES:
            oldest = self.lessons.pop(0)
            self._counts.subtract(oldest)
            self._size -= len(oldest)
