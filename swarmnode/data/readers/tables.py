"""Reads CSV and TSV. The separator is detected from the header row, not from the file's extension."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from string import ascii_uppercase
from typing import TextIO

from swarmnode.data.answers.numbers import read_number
from swarmnode.data.columns import Columns, NoColumn, find_columns
from swarmnode.data.import_state import (
    MAX_COLUMNS,
    MAX_ROW_SIZE,
    ROW_TOO_LARGE,
    TOO_MANY_COLUMNS,
    BadRow,
    Cells,
    ImportState,
)
from swarmnode.errors import SwarmnodeError

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # for a list of questions under one heading, whose commas are part of the text
_HEADER_WITHIN_LINES = 50
_QUOTING = 'Put quotes around a value that holds a separator or a quote, and write a quote inside it as "".'


class _Lines:
    """A file's lines from its start, for the csv module. A row past the size limit is refused unread."""

    def __init__(self, file: TextIO, source: ImportState) -> None:
        file.seek(0)
        self._file, self._source, self._count = file, source, 0
        self.start_row()

    def start_row(self) -> None:
        """Starts counting a new row's size. A row spans several lines if a quoted value has line breaks."""
        self.row_line, self._size_left = self._count + 1, MAX_ROW_SIZE

    def __iter__(self) -> Iterator[str]:
        while line := self._file.readline(self._size_left + 1):
            self._count, self._size_left = self._count + 1, self._size_left - len(line)
            if self._size_left < 0:
                raise self._source.error_in_line(self.row_line, ROW_TOO_LARGE)
            yield line

    def each_as_a_row(self, count: int) -> Iterator[str]:
        for line in islice(self, count):
            yield line
            self.start_row()


def read_table(file: TextIO, source: ImportState) -> Iterator[Cells]:
    if (columns := _headerless_columns(file, source)) is not None:
        rest = "its choices and the right letter" if columns.choices else "and a number"
        source.note(
            f"with no header, each row was read as a question{', ' if columns.choices else ' '}{rest}"
        )
        yield from _headerless_cells(file, columns, source)
        return
    above, columns = _find_header(file, source)
    source.note(columns.describe())
    if above:
        source.note(f"the header is on line {above + 1}, and what is above it was skipped")
    header = list(columns.names)
    named = max(place for place, name in enumerate(header) if name.strip()) + 1
    needed = max(columns.places) + 1
    # If the last column is unused, an extra empty cell may be the only sign of an unquoted separator.
    most = None if needed == named else len(header)
    rows = _rows(
        file,
        source,
        above,
        quoted=source.separator not in ("\t", _NO_SEPARATOR) or _has_valid_quotes(file, source, above),
    )
    for line, cells in islice(rows, 1, None):
        if len(cells) != named or not cells[columns.question].strip():
            if not "".join(cells).strip():
                continue
            if len(cells) < needed or "".join(cells[named:]).strip() or len(cells) > (most or len(cells)):
                count = "1 value" if len(cells) == 1 else f"{len(cells)} values"
                fix = "Complete the row or remove it." if len(cells) < needed else _QUOTING
                raise source.error_in_line(line, f"the row has {count}, and the header {named}. {fix}")
        if cells == header:
            source.note("repeats of the header were skipped")
            continue
        source.lines.append(line)
        yield columns.pick(cells)


def _headerless_columns(file: TextIO, source: ImportState) -> Columns | None:
    """The columns of rows like MMLU's, which end with a choice's letter, or MGSM's, with a number."""
    if source.question_column or source.answer_column:
        return None
    for separator in _SEPARATORS:
        source.separator = separator
        with suppress(SwarmnodeError):
            rows = [cells for _, cells in islice(_filled_rows(file, source), _HEADER_WITHIN_LINES)]
            width = len(rows[0]) if rows else 0
            letters = set(ascii_uppercase[: width - 2]) if width >= 4 else set()
            fits = all(len(cells) == width and cells[-1].strip().upper() in letters for cells in rows)
            if letters and fits and rows[0][0].strip().lower() != "question":
                return Columns([""] * width, 0, width - 1, tuple(range(1, width - 1)))
            if (
                separator == "\t"
                and rows
                and all(len(one) == 2 and read_number(one[1]) is not None for one in rows)
            ):
                return Columns(["", ""], 0, 1, ())
    return None


def _headerless_cells(file: TextIO, columns: Columns, source: ImportState) -> Iterator[Cells]:
    for line, cells in _filled_rows(file, source):
        if len(cells) != len(columns.names):
            cause = f"the row has {len(cells)} values, and the first {len(columns.names)}."
            raise source.error_in_line(line, f"{cause} {_QUOTING}")
        source.lines.append(line)
        yield columns.pick(cells)


def _filled_rows(file: TextIO, source: ImportState) -> Iterator[tuple[int, list[str]]]:
    """Yields the non-empty rows, without the empty cells that spreadsheets leave at a row's end."""
    for line, cells in _rows(file, source, 0, quoted=True):
        if filled := list(dropwhile(lambda cell: not cell.strip(), reversed(cells)))[::-1]:
            yield line, filled


def _rows(file: TextIO, source: ImportState, above: int, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with the line that it starts on."""
    lines = _Lines(file, source)
    for _ in lines.each_as_a_row(above):
        pass
    reader = csv.reader(
        lines,
        delimiter=source.separator,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise source.error_in_line(lines.row_line, TOO_MANY_COLUMNS)
            yield lines.row_line, cells
            lines.start_row()
    except csv.Error as error:
        cause = "a value is too long, or its quote" if "limit" in str(error) else "a quote"
        problem = f"{cause} is not closed at the value's end. {_QUOTING}"
        raise source.error_in_line(lines.row_line, problem) from None


def _has_valid_quotes(file: TextIO, source: ImportState, above: int) -> bool:
    """Whether a TSV file parses with quoting. Spreadsheets quote values, and most other programs do not."""
    try:
        for _ in _rows(file, source, above, quoted=True):
            pass
    except SwarmnodeError:
        source.note("quotes were read as ordinary text, since some do not enclose a whole value")
        return False
    return True


def _find_header(file: TextIO, source: ImportState) -> tuple[int, Columns]:
    """Returns the number of lines above the header, and its columns. Sets the source's separator."""
    # (values up to 2, -lines above, columns, message): the maximum is the first line with several values.
    misses: list[tuple[int, int, int, str]] = []
    for above, line in enumerate(_Lines(file, source).each_as_a_row(_HEADER_WITHIN_LINES)):
        if not line.strip():
            continue
        for separator in _SEPARATORS:
            names = [line]
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            try:
                columns = find_columns(names, source)
            except NoColumn as miss:
                misses.append((min(sum(map(bool, names)), 2), -above, len(names), str(miss)))
            except BadRow as problem:
                raise source.error_in_line(above + 1, str(problem)) from None
            else:
                is_a_list = source.has_questions_only and len(names) == 1
                source.separator = _NO_SEPARATOR if is_a_list else separator
                return above, columns
    if not misses:
        raise SwarmnodeError(f"{source.name} is empty. It needs a header like question,answer and then rows.")
    _, minus_above, _, cause = max(misses)
    raise source.error_in_line(1 - minus_above, f"{cause} If the file has no header row, add one.")
