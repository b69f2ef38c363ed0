"""A file that is being read: what the user asked for, and where each row came from."""

from array import array
from dataclasses import dataclass, field
from typing import Any

from swarmnode.errors import SwarmnodeError

Cells = tuple[Any, Any, Any]  # question, answer and choices, as the file has them


class BadRow(Exception):
    """The message is the cause and the fix. Whoever catches it adds the place."""


class Number(str):
    """A JSON number, as it was written."""

    __slots__ = ()


@dataclass
class Source:
    name: str
    question_column: str | None = None
    answer_column: str | None = None
    separator: str = ""  # of a table
    by_record: bool = False  # lines alone do not tell its rows apart
    lines: "array[int]" = field(default_factory=lambda: array("I"))  # of each row; 0 where there is none
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        """Something that was not taken as written. The user is told once."""
        self.notes[text] = None

    def place(self, row: int) -> str:
        line = self.lines[row]
        if not line:
            return f"record {row + 1}"
        return f"line {line} (record {row + 1})" if self.by_record else f"line {line}"

    def error_in_row(self, row: int, cause: str) -> SwarmnodeError:
        return SwarmnodeError(f"{self.name}, {self.place(row)}: {cause}")

    def error_in_line(self, line: int, cause: str) -> SwarmnodeError:
        return SwarmnodeError(f"{self.name}, line {line}: {cause}")


def shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
