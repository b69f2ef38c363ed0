"""The state of one import: the user's column options, notes for the user, and each row's line number."""

import re
import unicodedata
from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swarmnode.errors import SwarmnodeError

# The limit on one row with all its columns, used or not. Parsing takes up to 50 times this in memory.
MAX_ROW_SIZE = 2 * 2**20
MAX_CODE_ROW_SIZE = 64 * 2**20  # a contest's row holds all its tests and solutions
MAX_COLUMNS = 16_384  # as in Excel
ROW_TOO_LARGE = (
    f"the row is larger than {MAX_ROW_SIZE // 2**20} MiB. "
    "Check that this is a file of rows, and shorten the row or drop the columns that are not needed."
)
CODE_ROW_TOO_LARGE = (
    f"the row is larger than {MAX_CODE_ROW_SIZE // 2**20} MiB. Keep fewer tests and solutions."
)
TOO_MANY_COLUMNS = (
    f"there are over {MAX_COLUMNS:,} columns. Check that this is a table, with a line for each row."
)
FORBIDDEN = re.compile("[\0\x1e\x1f\ud800-\udfff]")  # in stored text
_SKIPS_NAMED = 5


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
    before: Any = None  # text that the question is about, such as a passage
    after: Any = None  # text that completes the question, such as Alpaca's input
    tools: Any = None  # the functions that a chat may call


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
    skipped: "array[int]" = field(default_factory=lambda: array("I"))  # the rows that could not be used
    skipped_because: list[str] = field(default_factory=list)  # the causes of the first few
    has_maths_problems: bool = False  # so an answer like 025 is a number, and not a code
    rows_with_fewer_tests: int = 0

    @property
    def has_nested_columns(self) -> bool:
        return "." in f"{self.question_column}{self.answer_column}"

    @property
    def count(self) -> int:
        """The rows that are used."""
        return len(self.lines) - len(self.skipped)

    def skip(self, cause: str) -> None:
        """Leaves the latest row out."""
        self.skipped.append(len(self.lines) - 1)
        if len(self.skipped_because) < _SKIPS_NAMED:
            self.skipped_because.append(cause)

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


def clean(text: str, role: str) -> str:
    """Text as it is stored: trimmed, in NFC, with plain spaces and line ends. `role` names it in an error."""
    if not (text.isascii() and text.isprintable()):
        if found := FORBIDDEN.search(text):
            raise BadRow(f"the {role} holds the character U+{ord(found[0]):04X}. Remove it.")
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")
        text = unicodedata.normalize("NFC", text).strip().strip("\ufeff\u200b")
    if not (text := text.strip()):
        raise BadRow(f"the {role} is empty. Fill it in, or remove the row.")
    return text


def quoted_excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
