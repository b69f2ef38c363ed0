"""Opens a user's text file. If the file is not UTF-8, chardet detects its encoding."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

from swarmnode.data.import_state import ImportState
from swarmnode.errors import SwarmnodeError

_BLOCK, _HEAD = 2**20, 4096
_SAMPLE_BYTES = 2**14  # chardet reads no more than this
_CELL = re.compile(rb'[^\n\r\t,;"]+')
_HEADER = b"question,answer"  # starts each sample, so that chardet sees the rare letters among English
_UNICODE = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What Windows saves text as, around the world.
_CODE_PAGES = (*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "cp949", "gb18030", "big5")
_TIE_SHARE = 0.9  # an encoding with this share of the best confidence counts as equally likely
_SHARE_OF_UTF_8 = 0.02  # if this share of the sampled cells is valid UTF-8, the file mixes encodings
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive. Save its table as CSV",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "compressed. Unpack it first",
    (b"version https://git-lfs",): "a Git LFS pointer. Run `git lfs pull`",
}
_FIX = "Save it as UTF-8, or name its encoding, as in --encoding"


def open_text(path: Path, source: ImportState) -> TextIO:
    """Opens a text file after checking all of it, so that reading cannot fail halfway.

    `source.encoding` applies only to a file that is not Unicode, since one flag serves several files.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD)
    for marks, kind in _NOT_TEXT.items():
        if head.startswith(marks):
            raise SwarmnodeError(f"{source.name} is {kind}.")
    given = source.encoding and _checked_encoding(source.encoding)
    # UTF-16 and UTF-32 have zero bytes, which are valid UTF-8 too.
    encoding = next(iter(_likely_encodings(head, _UNICODE)), "utf-8-sig") if b"\0" in head else "utf-8-sig"
    line = _first_bad_line(path, encoding)
    if line and (given or (encoding == "utf-8-sig" and not head.startswith(codecs.BOM_UTF8))):
        encoding = given or _code_page(path, line, source)
        source.note(f"line {line} is not UTF-8, so the file was read as {_name(encoding)}")
        line = _first_bad_line(path, encoding)
    if line:
        raise source.error_in_line(line, f"the text is not valid {_name(encoding)}. {_FIX} windows-1252.")
    return path.open(encoding=encoding)


def _checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise SwarmnodeError(
            f"--encoding cannot be {encoding!r}. Give a name like windows-1250, latin-1 or shift_jis."
        ) from None
    return encoding


def _likely_encodings(sample: bytes, candidates: tuple[str, ...]) -> list[str]:
    """The likeliest of the `candidates` encodings for `sample`, then the others that are nearly as likely."""
    import chardet

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=candidates,
        compat_names=False,
        no_match_encoding=None,
    )
    least = _TIE_SHARE * found[0]["confidence"]
    return [guess["encoding"] for guess in found if guess["encoding"] and guess["confidence"] >= least]


def _code_page(path: Path, line: int, source: ImportState) -> str:
    """The file's likeliest code page. Raises SwarmnodeError if there is no clear choice."""
    cells = _cells_outside_ascii(path)
    in_utf_8 = sum(cell.decode(errors="ignore").encode() == cell for cell in cells)
    likely = _likely_encodings(b"\n".join([_HEADER, *cells, b""]), _CODE_PAGES)
    if not likely or in_utf_8 >= _SHARE_OF_UTF_8 * len(cells):
        cause = "the text is damaged, or in a mixed or unknown encoding."
        raise source.error_in_line(line, f"{cause} {_FIX} windows-1252.")
    best, *others = likely
    for other in others:
        for word in b" ".join(cells).split():
            first, second = word.decode(best, "replace"), word.decode(other, "replace")
            if first != second:
                cause = f"it has {first[:40]!r} in {_name(best)}, or {second[:40]!r} in {_name(other)}"
                raise SwarmnodeError(
                    f"{source.name} is not UTF-8, and its encoding is unclear: {cause}. {_FIX} {_name(best)}."
                )
    return best


def _name(encoding: str) -> str:
    return encoding.replace("cp125", "windows-125").removesuffix("-sig")


def _cells_outside_ascii(path: Path) -> list[bytes]:
    """A sample of the non-ASCII cells. Given all of a mostly English file, chardet would miss these cells."""
    cells, size = [], 0
    for block in filterfalse(bytes.isascii, _blocks(path)):
        for cell in filterfalse(bytes.isascii, _CELL.findall(block)):
            cells.append(cell)
            size += len(cell)
            if size >= _SAMPLE_BYTES:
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
