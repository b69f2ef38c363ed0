"""The state of one import: the user's column options, notes for the user, and each row's line number."""

from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swarmnode.errors import SwarmnodeError

# The limit on one row with all its columns, used or not. Parsing takes up to 50 times this in memory.
MAX_ROW_SIZE = 2 * 2**20
MAX_COLUMNS = 16_384  # as in Excel
ROW_TOO_LARGE = (
    f"the row is larger than {MAX_ROW_SIZE // 2**20} MiB. "
    "Check that this is a file of rows, and shorten the row or drop the columns that are not needed."
)
TOO_MANY_COLUMNS = (
    f"there are over {MAX_COLUMNS:,} columns. Check that this is a table, with a line for each row."
)


class Cells(NamedTuple):
    """One row's cells, as the file has them."""

    question: Any
    answer: Any
    choices: Any = None
    system: Any = None
    solution: Any = None  # the worked solution, where another column has the answer
    columns: dict[str, Any] | None = None  # every cell by its column's name, for reward functions or tests
    documents: Any = None
    has_tests: bool = False


class BadRow(Exception):
    """A row cannot be read. The message gives the cause and the fix; the catcher adds the file and line."""


class Number(str):
    """A JSON number, as it was written."""

    __slots__ = ()


@dataclass
class ImportState:
    name: str
    question_column: str | None = None
    answer_column: str | None = None
    for_rewards: bool = False  # no answer is read, and all columns are kept
    answer_check: str = "auto"
    keeps_documents: bool = False  # for the search tool
    encoding: str | None = None  # from --encoding, for a file that is not Unicode
    has_questions_only: bool = False  # for `predict`: no answer is read, and all columns are kept
    has_tests: bool = False  # the rows are code tasks
    separator: str = ""  # between the cells of a CSV or TSV file; empty for other formats
    has_boxes: bool = False  # answers were taken from \boxed{}, so they are LaTeX
    rows_with_several_boxes: list[int] = field(default_factory=list)
    shows_record_numbers: bool = False  # errors also give the record number, since rows may share a line
    lines: "array[int]" = field(default_factory=lambda: array("I"))  # each row's line number, or 0
    notes: dict[str, None] = field(default_factory=dict)

    @property
    def has_nested_columns(self) -> bool:
        return "." in f"{self.question_column}{self.answer_column}"

    def note(self, text: str) -> None:
        """Records how the file was interpreted, for the user. A repeated note is logged once."""
        self.notes[text] = None

    def place(self, row: int) -> str:
        line = self.lines[row]
        if not line:
            return f"record {row + 1}"
        return f"line {line} (record {row + 1})" if self.shows_record_numbers else f"line {line}"

    def error_in_row(self, row: int, cause: str) -> SwarmnodeError:
        return SwarmnodeError(f"{self.name}, {self.place(row)}: {cause}")

    def error_in_line(self, line: int, cause: str) -> SwarmnodeError:
        return SwarmnodeError(f"{self.name}, line {line}: {cause}")


def quoted_excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
