"""A command's result as a folder that is written whole or not at all, and replaces nothing."""

import re
import shutil
import string
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from swarmnode.errors import SwarmnodeError, first_line


def require_unused(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise SwarmnodeError(f"{out} exists and is not an empty folder. Choose another, or remove it.")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder whose files then move into `folder`, which may be the current one."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
            yield Path(scratch)
            (ordinary := Path(scratch, ".mode")).touch()
            files = [one for one in Path(scratch).iterdir() if one != ordinary]
            for path in filter(Path.is_file, files):
                shutil.copymode(ordinary, path)  # safetensors writes files that only their owner can read
            for path in files:
                path.rename(folder / path.name)
    except BaseException as error:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        # The tokenizers library reports a failed write as a bare Exception.
        if isinstance(error, OSError | SafetensorError) or "(os error" in str(error):
            cause = getattr(error, "strerror", None) or first_line(error)
            raise SwarmnodeError(
                f"Could not write in {folder}: {cause}.",
                "Check that the disk has room and that you may write there.",
            ) from error
        raise


def markdown_text(text: str) -> str:
    """For names that peers and organisers chose."""
    return re.sub(f"([{re.escape(string.punctuation)}])", r"\\\1", " ".join(text.split()))
