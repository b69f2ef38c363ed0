"""Converts a user's file or data set to the stored format, without holding it in memory."""

import logging
import re
import tempfile
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO

from swarmnode.config.models import ImportSettings
from swarmnode.config.user_input import existing_file
from swarmnode.data import rows
from swarmnode.data.answer_kinds import AnswerKinds, Convert
from swarmnode.data.columnar import HUB_PREFIX, read_data_set, read_parquet
from swarmnode.data.columns import cells_of_records
from swarmnode.data.encoding import open_text
from swarmnode.data.fields import clean, question_and_answer
from swarmnode.data.json_text import read_records
from swarmnode.data.rows import BEFORE_ANSWER, END_OF_ROW, MAX_ANSWER_BYTES, MAX_ANSWERS, MAX_QUESTION_BYTES
from swarmnode.data.source import BadRow, Cells, Source
from swarmnode.data.tables import read_table
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import CHUNK_BYTES, MAX_TASK_FILE_BYTES, TaskFile
from swarmnode.storage.blobs import BlobStore

log = logging.getLogger(__name__)

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_SHORT_ANSWER_BYTES = 48  # about what the default of 16 new tokens can hold
_TOO_LARGE = (
    f"a task file holds at most {MAX_TASK_FILE_BYTES // 2**20} MiB and {rows.MAX_ROWS:,} rows. "
    "Split it, or keep fewer rows and columns."
)


def import_rows(name: str, settings: ImportSettings, store: BlobStore) -> TaskFile:
    """`name` is a path or a data set. Rows go to a temporary file first, as the check depends on them all."""
    source = Source(name, settings.question_column, settings.answer_column)
    path = None if name.lower().startswith(HUB_PREFIX) else existing_file(name)
    if path and (size := path.stat().st_size) > MAX_TASK_FILE_BYTES:
        raise SwarmnodeError(f"{name} has {size / 2**20:,.0f} MiB, and {_TOO_LARGE}")
    store.folder.mkdir(parents=True, exist_ok=True)
    stats, kinds = _RowStats(), AnswerKinds(source)
    with tempfile.TemporaryFile(dir=store.folder) as spool:
        spool.writelines(_encoded_rows(path, source, stats, kinds))
        if not source.lines:
            raise SwarmnodeError(f"{name} has no rows. Add questions with their answers.")
        check, convert = kinds.choose_check(settings.answer_check)
        spool.seek(0)
        file = store.put(_file_blocks(rows.header(check, settings.tolerance), spool, convert, source))
    how = f"{check}, with tolerance {settings.tolerance:g}" if check == "number" else check
    why = " (chosen from the answers; --answer-check sets another)" * (settings.answer_check == "auto")
    log.info("Read %s rows from %s: %s.", f"{len(source.lines):,}", name, "; ".join(source.notes))
    log.info("Answer check for %s: %s%s.", name, how, why)
    stats.warn(source, several=check == "any")
    return file


def count_repeats(hashes: "array[int]") -> int:
    """Counts the hashes that equal an earlier one. It sorts, since a set of a million would take 70 MB."""
    import numpy

    ordered = numpy.sort(hashes)
    return int((ordered[1:] == ordered[:-1]).sum())


class _RowStats:
    """Collects what the warnings need: repeated questions, the longest answer, and a last row of totals."""

    def __init__(self) -> None:
        self.questions, self.rows = array("q"), array("q")
        self.longest_answer, self.longest_row = 0, 0
        self.last_question = ""

    def warn(self, source: Source, several: bool) -> None:
        if repeats := count_repeats(self.questions):
            differing = repeats - count_repeats(self.rows)
            log.warning(
                "%s repeats earlier questions in %d of its rows, %d with another answer. All are kept.",
                *(source.name, repeats, differing),
            )
        if _TOTAL.fullmatch(self.last_question):
            last = source.place(len(source.lines) - 1)
            log.warning("%s, %s, looks like a row of totals. It is kept as a question.", source.name, last)
        if self.longest_answer > _SHORT_ANSWER_BYTES and not several:
            log.warning(
                "%s, %s, has an answer of %d bytes. See that --max-new-tokens leaves room for it.",
                *(source.name, source.place(self.longest_row), self.longest_answer),
            )


def _cells(path: Path | None, source: Source) -> Generator[Cells, None, None]:
    if path is None:
        yield from cells_of_records(read_data_set(source), source)
    elif path.suffix.lower() in (".parquet", ".pq"):
        yield from cells_of_records(read_parquet(path, source), source)
    else:
        with open_text(path, source) as file:
            is_json = path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(file.read(1024))
            file.seek(0)
            yield from (
                cells_of_records(read_records(file, source), source) if is_json else read_table(file, source)
            )


def _encoded_rows(path: Path | None, source: Source, stats: _RowStats, kinds: AnswerKinds) -> Iterator[bytes]:
    size = 0
    try:
        with closing(_cells(path, source)) as table:
            for row, cells in enumerate(table):
                question, answer = question_and_answer(cells, source)
                kinds.add(row, answer)
                q_bytes, a_bytes = question.encode(), answer.encode()
                if len(q_bytes) > MAX_QUESTION_BYTES or len(a_bytes) > MAX_ANSWER_BYTES:
                    raise BadRow(
                        f"the question has {len(q_bytes):,} bytes and the answer {len(a_bytes):,}, and the "
                        f"limits are {MAX_QUESTION_BYTES:,} and {MAX_ANSWER_BYTES:,}. "
                        "Shorten or remove the row."
                    )
                if len(a_bytes) > stats.longest_answer:
                    stats.longest_answer, stats.longest_row = len(a_bytes), row
                data = b"".join((q_bytes, BEFORE_ANSWER, a_bytes, END_OF_ROW))
                stats.questions.append(hash(q_bytes))
                stats.rows.append(hash(data))
                stats.last_question = question
                if (size := size + len(data)) > MAX_TASK_FILE_BYTES or row == rows.MAX_ROWS:
                    raise BadRow(_TOO_LARGE)
                yield data
    except BadRow as problem:
        raise source.error_in_row(len(source.lines) - 1, str(problem)) from None
    except RecursionError:
        raise source.error_in_row(len(source.lines) - 1, "a value is nested too deeply. Remove it.") from None


def _file_blocks(header: bytes, spool: IO[bytes], convert: Convert | None, source: Source) -> Iterator[bytes]:
    yield header
    size, row, rest = len(header), 0, b""
    for block in iter(partial(spool.read, CHUNK_BYTES), b""):
        if convert:
            *whole, rest = (rest + block).split(END_OF_ROW)
            block = b"".join(_converted(data, convert, source, at) for at, data in enumerate(whole, row))
            row += len(whole)
        if (size := size + len(block)) > MAX_TASK_FILE_BYTES:
            raise SwarmnodeError(f"{source.name} is too large: {_TOO_LARGE}")
        yield block


def _converted(data: bytes, convert: Convert, source: Source, row: int) -> bytes:
    question, _, answer = data.partition(BEFORE_ANSWER)
    try:
        answers = [clean(text, "answer").encode() for text in convert(answer.decode())]
        if len(answers) > MAX_ANSWERS or max(map(len, answers)) > MAX_ANSWER_BYTES:
            raise BadRow(f"a row takes {MAX_ANSWERS} answers of {MAX_ANSWER_BYTES:,} bytes at most. Cut it.")
    except BadRow as problem:
        raise source.error_in_row(row, str(problem)) from None
    return BEFORE_ANSWER.join([question, *answers]) + END_OF_ROW
