"""Converts a user's file or data set to the stored format, without holding it in memory."""

import gzip
import logging
import re
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from swarmnode.config.models import ImportSettings
from swarmnode.config.user_input import existing_file
from swarmnode.data import rows
from swarmnode.data.answers.answer_kinds import AnswerKinds, Convert
from swarmnode.data.columns import cells_of_records
from swarmnode.data.fields import Row, read_row
from swarmnode.data.import_state import MAX_ROW_SIZE, BadRow, Cells, ImportState, clean
from swarmnode.data.kept_columns import KeptColumns
from swarmnode.data.readers.columnar import HUB_PREFIX, parquet_has_tests, read_data_set, read_parquet
from swarmnode.data.readers.encoding import open_text
from swarmnode.data.readers.json_text import has_tests_key, read_records
from swarmnode.data.readers.tables import read_table
from swarmnode.data.row_stats import RowStats
from swarmnode.data.rows import BEFORE_ANSWER, END_OF_ROW, MAX_ANSWER_BYTES, MAX_ANSWERS, MAX_QUESTION_BYTES
from swarmnode.errors import SwarmnodeError
from swarmnode.progress import Work, working
from swarmnode.protocol.manifest import CHUNK_BYTES, MAX_TASK_FILE_BYTES, TaskFile
from swarmnode.storage.blobs import BlobStore

log = logging.getLogger(__name__)

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_MAX_UNPACKED_CODE_BYTES = 16 * 2**30
_ROWS_BETWEEN_REPORTS = 256
_TOO_LARGE = (
    f"a task file holds at most {MAX_TASK_FILE_BYTES // 2**20} MiB and {rows.MAX_ROWS:,} rows. "
    "Split it, or keep fewer rows and columns."
)


def import_rows(name: str, settings: ImportSettings, store: BlobStore) -> TaskFile:
    """Stores the file or data set `name`. Rows are spooled first, as the answer check depends on them all."""
    source, path = _state_for(name, settings), _path_of(name)
    if path and (size := path.stat().st_size) > MAX_TASK_FILE_BYTES and not _may_be_code(path, source):
        raise SwarmnodeError(f"{name} has {size / 2**20:,.0f} MiB, and {_TOO_LARGE}")
    store.folder.mkdir(parents=True, exist_ok=True)
    stats, kinds, columns = RowStats(source), AnswerKinds(source), KeptColumns(source)
    with tempfile.TemporaryFile(dir=store.folder) as spool, _unpacked(path, source, store.folder) as unpacked:
        spool.writelines(_encoded_rows(unpacked, source, stats, kinds, columns))
        if not source.lines:
            raise SwarmnodeError(f"{name} has no rows. Add questions with their answers.")
        _report_skipped(source, settings.max_skipped)
        finish: Callable[[bytes], bytes] | None = None
        if source.for_rewards:
            check, finish = "reward", columns.completed
        elif source.has_tests:
            check, finish = "code", stats.fewer_tests()
        else:
            check, convert = kinds.choose_check(settings.answer_check)
            finish = partial(_converted, convert) if convert else None
        header = rows.header(
            check, settings.tolerance, stats.tokens_for_solutions(check), source.skipped, stats.has_calls
        )
        spool.seek(0)
        with working(f"Storing the rows of {name}"):
            file = store.put(_file_blocks(header, spool, finish, source))
    how = f"{check}, with tolerance {settings.tolerance:g}" if check == "number" else check
    is_chosen = settings.answer_check == "auto" and not source.has_tests
    why = " (chosen from the answers; --answer-check sets another)" if is_chosen else ""
    log.info("Read %s rows from %s: %s.", f"{source.count:,}", name, "; ".join(source.notes))
    if not source.for_rewards:
        log.info("Answer check for %s: %s%s.", name, how, why)
    stats.warn(several=check == "any")
    return file


def has_columns(name: str, settings: ImportSettings, questions_only: bool) -> bool:
    """Whether the file or data set `name` has the columns that `settings` name, going by its first row."""
    source, path = _state_for(name, settings, questions_only), _path_of(name)
    try:
        with _unpacked(path, source, None) as unpacked, _reading(unpacked, source) as table:
            next(table, None)
    except SwarmnodeError:
        return False
    return True


def _path_of(name: str) -> Path | None:
    return None if name.lower().startswith(HUB_PREFIX) else existing_file(name)


def _state_for(name: str, settings: ImportSettings, questions_only: bool = False) -> ImportState:
    if questions_only:
        return ImportState(
            name, settings.question_column, encoding=settings.encoding, has_questions_only=True
        )
    return ImportState(
        name,
        settings.question_column,
        settings.answer_column,
        for_rewards=bool(settings.reward or settings.rubric),
        answer_check=settings.answer_check,
        keeps_documents="search" in map(str.lower, settings.tools),
        encoding=settings.encoding,
    )


def _may_be_code(path: Path, source: ImportState) -> bool:
    """Whether a file has a column of tests. Such a file may be larger than a task file, which keeps fewer."""
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return parquet_has_tests(path, source)
    with path.open("rb") as file:
        return has_tests_key(file.read(MAX_ROW_SIZE).decode("latin-1"), source)


def _report_skipped(source: ImportState, most: float) -> None:
    """Names the rows that were left out. More than the share `most` refuses the file."""
    if not (count := len(source.skipped)):
        return
    if count > most * len(source.lines) or not source.count:
        more = f" {count - 1:,} more of its {len(source.lines):,} rows cannot be used" if count > 1 else ""
        advice = (
            f"{more}; --max-skipped sets the share to leave out."
            if more and source.count
            else more and f"{more}."
        )
        raise source.error_in_row(source.skipped[0], source.skipped_because[0] + advice)
    causes = (
        f"{source.place(row)}, {why.partition('. ')[0]}"
        for row, why in zip(source.skipped, source.skipped_because, strict=False)
    )
    first = "" if count == len(source.skipped_because) else ", first"
    log.warning(
        "%s: %d of %d rows were skipped%s: %s.",
        source.name,
        count,
        len(source.lines),
        first,
        "; ".join(causes),
    )


def read_questions(name: str, settings: ImportSettings) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Each row of a file that needs no answers: its question as training would ask it, and all its cells."""
    source, path = _state_for(name, settings, questions_only=True), _path_of(name)
    with _unpacked(path, source, None) as unpacked, _reading(unpacked, source) as table:
        for cells in table:
            yield read_row(cells, source), cells.columns or {}
    _report_skipped(source, 0)
    if not source.lines:
        raise SwarmnodeError(f"{name} has no rows. Add questions.")
    log.info("Read %s rows from %s: %s.", f"{len(source.lines):,}", name, "; ".join(source.notes))


@contextmanager
def _unpacked(path: Path | None, source: ImportState, scratch: Path | None) -> Iterator[Path | None]:
    if not (path and path.suffix.lower() == ".gz"):
        yield path
        return
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        try:
            with (
                working(f"Unpacking {source.name}"),
                gzip.open(path) as packed,
                (unpacked := Path(folder, path.stem)).open("wb") as output,
            ):
                is_code = has_tests_key(packed.read(MAX_ROW_SIZE).decode("latin-1"), source)
                packed.seek(0)
                while block := packed.read(CHUNK_BYTES):
                    output.write(block)
                    if output.tell() > (_MAX_UNPACKED_CODE_BYTES if is_code else MAX_TASK_FILE_BYTES):
                        raise SwarmnodeError(f"{source.name} is too large when unpacked: {_TOO_LARGE}")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise SwarmnodeError(f"{source.name} cannot be unpacked ({error}). Download it again.") from None
        yield unpacked


def _cells(path: Path | None, source: ImportState, work: Work) -> Generator[Cells, None, None]:
    if path is None or path.suffix.lower() in _PARQUET_SUFFIXES:
        records = read_parquet(path, source) if path else read_data_set(source)
        for cells in cells_of_records(records, source):
            work.unit, work.done = "rows", len(source.lines)
            yield cells
        return
    with open_text(path, source) as file:
        is_json = path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(file.read(1024))
        file.seek(0)
        work.total, work.unit = path.stat().st_size / 1000, "kB"
        table = cells_of_records(read_records(file, source), source) if is_json else read_table(file, source)
        for number, cells in enumerate(table):
            if number % _ROWS_BETWEEN_REPORTS == 0:
                work.update(file.buffer.tell() / 1000)
            yield cells


@contextmanager
def _reading(path: Path | None, source: ImportState) -> Iterator[Iterator[Cells]]:
    """Yields the rows' cells. A problem with a row becomes an error that names its file and line."""
    try:
        with working(f"Reading {source.name}") as work, closing(_cells(path, source, work)) as table:
            yield table
    except BadRow as problem:
        raise source.error_in_row(len(source.lines) - 1, str(problem)) from None
    except RecursionError:
        raise source.error_in_row(len(source.lines) - 1, "a value is nested too deeply. Remove it.") from None


def _encoded_rows(
    path: Path | None, source: ImportState, stats: RowStats, kinds: AnswerKinds, columns: KeptColumns
) -> Iterator[bytes]:
    size = 0
    with _reading(path, source) as table:
        for cells in table:
            try:
                found = read_row(cells, source)
                data = _encoded(found, columns.extras(found, cells))
            except BadRow as problem:
                source.skip(str(problem))
                continue
            kinds.add(len(source.lines) - 1, found.question, found.answer)
            stats.add(found, data)
            size += 0 if found.tests and found.tests.cases else len(data)  # some cases may yet be dropped
            if size > MAX_TASK_FILE_BYTES or len(source.lines) > rows.MAX_ROWS:
                raise BadRow(_TOO_LARGE)
            yield data


def _encoded(row: Row, extras: bytes) -> bytes:
    question, answer = row.question.encode(), row.answer.encode()
    if len(question) > MAX_QUESTION_BYTES or len(answer) > MAX_ANSWER_BYTES:
        raise BadRow(
            f"the question has {len(question):,} bytes and the answer {len(answer):,}, and the "
            f"limits are {MAX_QUESTION_BYTES:,} and {MAX_ANSWER_BYTES:,}. Shorten or remove the row."
        )
    return BEFORE_ANSWER.join([question, extras, answer] if answer else [question, extras]) + END_OF_ROW


def _file_blocks(
    header: bytes, spool: IO[bytes], finish: Callable[[bytes], bytes] | None, source: ImportState
) -> Iterator[bytes]:
    yield header
    size, row, rest = len(header), 0, b""
    for block in iter(partial(spool.read, CHUNK_BYTES), b""):
        if finish:
            *whole, rest = (rest + block).split(END_OF_ROW)
            finished = []
            for data in whole:
                try:
                    finished.append(finish(data) + END_OF_ROW)
                except BadRow as problem:
                    raise source.error_in_row(rows.row_in_source(row, source.skipped), str(problem)) from None
                row += 1
            block = b"".join(finished)
        size += len(block)
        if size > MAX_TASK_FILE_BYTES:
            raise SwarmnodeError(f"{source.name} is too large: {_TOO_LARGE}")
        yield block


def _converted(convert: Convert, data: bytes) -> bytes:
    before, _, answer = data.rpartition(BEFORE_ANSWER)
    answers = [clean(text, "answer").encode() for text in convert(answer.decode())]
    if len(answers) > MAX_ANSWERS or max(map(len, answers)) > MAX_ANSWER_BYTES:
        raise BadRow(f"a row takes {MAX_ANSWERS} answers of {MAX_ANSWER_BYTES:,} bytes at most. Cut it.")
    return BEFORE_ANSWER.join([before, *answers])
