"""Encodes a row's extras: its earlier messages, tests, documents and, for reward functions, columns."""

import json
import logging
import re

from swarmnode.data.fields import Row, read_documents
from swarmnode.data.import_state import BadRow, Cells, ImportState, quoted_excerpt
from swarmnode.data.readers.json_text import write_json
from swarmnode.data.rows import BEFORE_ANSWER, MAX_EXTRAS_BYTES, Extras

log = logging.getLogger(__name__)

_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?(?:[eE][+-]?\d{1,2})?")


class KeptColumns:
    def __init__(self, source: ImportState) -> None:
        self._source = source
        self._types: dict[str, type] = {}  # each column's narrowest type that fits every cell so far

    def extras(self, row: Row, cells: Cells) -> bytes:
        columns = cells.columns if self._source.for_rewards else None
        if columns and self._source.separator:  # a separator at a line's end makes a column with no name
            columns = {name: cell.strip() for name, cell in columns.items() if name}
        if not (row.context or columns or row.tests or cells.documents or row.working):
            return b""
        for name, cell in (columns or {}).items():
            kind = self._types.get(name, int) if self._source.separator and name != "prompt" else str
            if kind is not str and cell and not _WHOLE.fullmatch(cell):
                kind = float if _DECIMAL.fullmatch(cell) else str
                if kind is str and (name in self._types or not re.search(r"[^\W\d]", cell)):
                    message = "%s: the column %s is text, and not numbers, because it has %s."
                    log.warning(message, self._source.name, quoted_excerpt(name), quoted_excerpt(cell))
            self._types[name] = kind
        fields = {
            "context": row.context,
            "columns": columns,
            "tests": row.tests and row.tests.model_dump(exclude_defaults=True),
            "documents": read_documents(cells.documents),
            "working": row.working,
        }
        return _within_limit(write_json({key: value for key, value in fields.items() if value}))

    def completed(self, row: bytes) -> bytes:
        """Finishes a stored row as `datasets` would load it: missing columns are None, numbers are typed."""
        question, stored = row.split(BEFORE_ANSWER)
        extras = json.loads(stored)
        for name, kind in self._types.items():
            cell = extras["columns"].setdefault(name, None)
            if self._source.separator and cell is not None:
                extras["columns"][name] = kind(cell) if cell else None
        return (
            question + BEFORE_ANSWER + _within_limit(json.dumps(extras, ensure_ascii=False, sort_keys=True))
        )


def _within_limit(text: str) -> bytes:
    try:
        if len(data := text.encode()) > MAX_EXTRAS_BYTES:
            raise BadRow(
                f"its chat, tests and columns pass {MAX_EXTRAS_BYTES:,} bytes. Shorten or remove the row."
            )
        Extras.model_validate_json(data)
    except ValueError:
        raise BadRow(
            "a column holds broken text, or is nested too deeply. Repair or remove the row."
        ) from None
    return data
