"""Opens a text file as UTF-8, UTF-16, UTF-32 or Windows-1252, and refuses anything else."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from swarmnode.data.source import Source
from swarmnode.errors import SwarmnodeError

_BLOCK = 2**20
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive. Save its table as CSV",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "compressed. Unpack it first",
    (b"version https://git-lfs",): "a Git LFS pointer. Run `git lfs pull`",
}
# Bytes undefined in Windows-1252, four non-ASCII bytes in a row (another script), or UTF-8 sequences.
_NOT_CP1252 = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")


# Not chardet or charset-normalizer: both misread short Windows-1252 files and damaged UTF-8 without an error.
def open_text(path: Path, source: Source) -> TextIO:
    """The whole file is checked first, so that reading it cannot fail halfway."""
    with path.open("rb") as file:
        head = file.read(256)
    for marks, kind in _NOT_TEXT.items():
        if head.startswith(marks):
            raise SwarmnodeError(f"{source.name} is {kind}.")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), "utf-8")
    if encoding == "utf-8" and head.count(0) > len(head) // 4:
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    line = _first_bad_line(path, encoding)
    if line and (encoding != "utf-8" or any(map(_NOT_CP1252.search, _blocks(path)))):
        raise source.error_in_line(line, "the text is damaged or in an unknown encoding. Save it as UTF-8.")
    if line:
        source.note(f"line {line} is not UTF-8, so the file was read as Windows-1252")
    return path.open(encoding="cp1252" if line else encoding)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


def _first_bad_line(path: Path, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in _blocks(path):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].decode(error.encoding, "replace").count("\n")
    return None
