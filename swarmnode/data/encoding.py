"""Opens a user's text file. chardet names the encoding of one that is not UTF-8."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

from swarmnode.data.source import Source
from swarmnode.errors import SwarmnodeError

_BLOCK, _HEAD = 2**20, 4096
_SAMPLE_BYTES = 2**14  # chardet weighs no more
_CELL = re.compile(rb'[^\n\r\t,;"]+')
_HEADER = b"question,answer"  # starts each sample, so that a few letters are weighed against plain English
_UNICODE = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What Windows saves text as, around the world.
_CODE_PAGES = (*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "cp949", "gb18030", "big5")
_CLOSE_SECOND = 0.9  # an encoding with this share of the best one's confidence is as likely
_SHARE_OF_UTF_8 = 0.02  # of the sampled cells; a code page's cells are hardly ever valid UTF-8
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive. Save its table as CSV",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "compressed. Unpack it first",
    (b"version https://git-lfs",): "a Git LFS pointer. Run `git lfs pull`",
}
_FIX = "Save it as UTF-8, or name its encoding, as in --encoding"


def open_text(path: Path, source: Source) -> TextIO:
    """The whole file is checked first, so that reading it cannot fail halfway.

    `source.encoding` applies only to a file that is not Unicode, since one flag serves several files.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD)
    for marks, kind in _NOT_TEXT.items():
        if head.startswith(marks):
            raise SwarmnodeError(f"{source.name} is {kind}.")
    given = source.encoding and _known(source.encoding)
    # UTF-16 and UTF-32 have zero bytes, which are valid UTF-8 too.
    encoding = next(iter(_likely(head, _UNICODE)), "utf-8-sig") if b"\0" in head else "utf-8-sig"
    line = _first_bad_line(path, encoding)
    if line and (given or (encoding == "utf-8-sig" and not head.startswith(codecs.BOM_UTF8))):
        encoding = given or _code_page(path, line, source)
        source.note(f"line {line} is not UTF-8, so the file was read as {_name(encoding)}")
        line = _first_bad_line(path, encoding)
    if line:
        raise source.error_in_line(line, f"the text is not valid {_name(encoding)}. {_FIX} windows-1252.")
    return path.open(encoding=encoding)


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise SwarmnodeError(
            f"--encoding cannot be {encoding!r}. Give a name like windows-1250, latin-1 or shift_jis."
        ) from None
    return encoding


def _likely(sample: bytes, candidates: tuple[str, ...]) -> list[str]:
    """The best of `candidates` for `sample`, and after it those that are nearly as likely."""
    import chardet

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=candidates,
        compat_names=False,
        no_match_encoding=None,
    )
    least = _CLOSE_SECOND * found[0]["confidence"]
    return [one["encoding"] for one in found if one["encoding"] and one["confidence"] >= least]


def _code_page(path: Path, line: int, source: Source) -> str:
    """Raises SwarmnodeError unless one reading of the file is clearly the likeliest."""
    cells = _cells_outside_ascii(path)
    in_utf_8 = sum(cell.decode(errors="ignore").encode() == cell for cell in cells)
    likely = _likely(b"\n".join([_HEADER, *cells, b""]), _CODE_PAGES)
    if not likely or in_utf_8 >= _SHARE_OF_UTF_8 * len(cells):
        cause = "the text is damaged, or in a mixed or unknown encoding."
        raise source.error_in_line(line, f"{cause} {_FIX} windows-1252.")
    best, *others = likely
    for other in others:
        for word in b" ".join(cells).split():
            if (one := word.decode(best, "replace")) != (another := word.decode(other, "replace")):
                cause = f"it has {one[:40]!r} in {_name(best)}, or {another[:40]!r} in {_name(other)}"
                raise SwarmnodeError(
                    f"{source.name} is not UTF-8, and its encoding is unclear: {cause}. {_FIX} {_name(best)}."
                )
    return best


def _name(encoding: str) -> str:
    return encoding.replace("cp125", "windows-125").removesuffix("-sig")


def _cells_outside_ascii(path: Path) -> list[bytes]:
    """Only these tell code pages apart. Given the whole of a mostly English file, chardet misses them."""
    cells, size = [], 0
    for block in filterfalse(bytes.isascii, _blocks(path)):
        for cell in filterfalse(bytes.isascii, _CELL.findall(block)):
            cells.append(cell)
            if (size := size + len(cell)) >= _SAMPLE_BYTES:
                return cells
    return cells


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
        return line + error.object[: error.start].decode(encoding, "replace").count("\n")
    except UnicodeError:  # UTF-16 without its byte order mark
        return line
    return None
