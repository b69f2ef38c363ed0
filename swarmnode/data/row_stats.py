"""What an import notices about a file as a whole: faults to warn of, and how long its solutions are."""

import json
import logging
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable

from swarmnode.data.fields import Row
from swarmnode.data.import_state import ImportState
from swarmnode.data.readers.json_text import write_json
from swarmnode.data.rows import BEFORE_ANSWER, MAX_EXTRAS_BYTES, Extras
from swarmnode.protocol.manifest import MAX_TASK_FILE_BYTES

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_ASKS_FOR_WORKING = re.compile(r"\\boxed|####|step.by.step", re.IGNORECASE)
_SHORT_ANSWER_BYTES = 48  # about what the default of 16 new tokens can hold
_ROOM_FOR_ROWS, _BESIDE_CASES = MAX_TASK_FILE_BYTES * 63 // 64, 128
_ROWS_MEASURED = 10_000
_TOKEN_LIMITS = (512, 1024, 2048)
_TOKENS_PER_CHARACTER = 2 / 3  # a token has about 3 characters, and models write twice the reference's length


def count_repeats(hashes: "array[int]") -> int:
    """Counts the hashes that equal an earlier hash. It sorts, since a set of a million takes 70 MB."""
    import numpy

    ordered = numpy.sort(hashes)
    return int((ordered[1:] == ordered[:-1]).sum())


class RowStats:
    def __init__(self, source: ImportState) -> None:
        self._source, self.has_calls = source, False
        self._code_sizes: list[tuple[int, int]] = []  # each code row's bytes, and those of its extras
        self._questions, self._rows = array("q"), array("q")
        self._longest_answer, self._longest_row = 0, 0
        self._last_question = ""
        self._solutions: list[int] = []  # the solution's length, for rows that show or ask for working

    def add(self, row: Row, stored: bytes) -> None:
        if (size := len(row.answer.encode())) > self._longest_answer:
            self._longest_answer, self._longest_row = size, len(self._source.lines) - 1
        if len(self._rows) < _ROWS_MEASURED and (
            row.solution
            or any(map(_ASKS_FOR_WORKING.search, [row.question, *(text for _, text in row.context)]))
        ):
            self._solutions.append(row.solution)
        self._questions.append(hash((row.question, row.context)))
        self._rows.append(hash(stored))
        self._last_question = row.question
        if row.tests:
            self.has_calls |= bool(row.tests.cases and row.tests.names)
            self._code_sizes.append(
                (len(stored), len(stored.split(BEFORE_ANSWER)[1]) if row.tests.cases else 0)
            )

    def fewer_tests(self) -> Callable[[bytes], bytes] | None:
        """If the rows do not fit in a task file, a function that drops a stored row's largest cases."""

        def is_too_large(limit: int) -> bool:
            return sum(size - max(0, cases - limit) for size, cases in self._code_sizes) > _ROOM_FOR_ROWS

        limit = bisect_left(range(MAX_EXTRAS_BYTES + 1), True, key=is_too_large) - 1

        def shortened(data: bytes) -> bytes:
            question, stored, *answers = data.split(BEFORE_ANSWER)
            if (
                len(stored) <= limit
                or not (tests := Extras.model_validate_json(stored).tests)
                or not tests.cases
            ):
                return data
            cases = tests.within(limit - _BESIDE_CASES).cases or (
                min(tests.cases, key=lambda case: len(str(case))),
            )
            (extras := json.loads(stored))["tests"]["cases"] = cases
            return BEFORE_ANSWER.join([question, write_json(extras).encode(), *answers])

        if limit == MAX_EXTRAS_BYTES:
            return None
        self._source.rows_with_fewer_tests = sum(cases > limit for _, cases in self._code_sizes)
        return shortened

    def tokens_for_solutions(self, check: str) -> int:
        """A token limit that fits 95% of the worked solutions, or 0 for a file of short answers."""
        if 2 * len(self._solutions) < min(len(self._rows), _ROWS_MEASURED):
            return _TOKEN_LIMITS[1] if check == "math" else 0
        needed = _TOKENS_PER_CHARACTER * sorted(self._solutions)[len(self._solutions) * 19 // 20]
        limits = _TOKEN_LIMITS[1:] if check == "math" else _TOKEN_LIMITS
        return next((tokens for tokens in limits if tokens >= needed), _TOKEN_LIMITS[-1])

    def warn(self, several: bool) -> None:
        source = self._source
        if source.rows_with_fewer_tests:
            message = "%s: %d rows lose their largest tests, to keep within the size of a task file."
            log.warning(message, source.name, source.rows_with_fewer_tests)
        if repeats := count_repeats(self._questions):
            differing = repeats - count_repeats(self._rows)
            log.warning(
                "%s repeats earlier questions in %d of its rows, %d with another answer. All are kept.",
                *(source.name, repeats, differing),
            )
        if _TOTAL.fullmatch(self._last_question):
            last = source.place(len(source.lines) - 1)
            log.warning("%s, %s, looks like a row of totals. It is kept as a question.", source.name, last)
        if source.rows_with_several_boxes:
            log.warning(
                "%s has %d solutions with several boxes that differ, first on %s. Each asks for them all.",
                *(
                    source.name,
                    len(source.rows_with_several_boxes),
                    source.place(source.rows_with_several_boxes[0]),
                ),
            )
        if self._longest_answer > _SHORT_ANSWER_BYTES and not (several or self._solutions):
            log.warning(
                "%s, %s, has an answer of %d bytes. See that --max-new-tokens leaves room for it.",
                *(source.name, source.place(self._longest_row), self._longest_answer),
            )
