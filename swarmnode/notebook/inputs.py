"""Writes rows and reward functions from a Python session as the files that a node reads."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.files import write_atomically
from swarmnode.storage.home import Home

_ROWS = "Give a `datasets.Dataset`, a pandas DataFrame, a list of dicts, or a file's name."
# Only this home's own process writes and reads it. Peers are sent its hash, and never the file.
_REWARD_FILE = '''"""Reward functions that a Python session gave to swarmnode."""
import sys

import cloudpickle

sys.path += [folder for folder in {path!r} if folder not in sys.path]
reward_funcs = cloudpickle.loads({pickled!r})
'''


def as_file_names(given: Any, name: str, folder: Path) -> Any:
    """File or task names as they are, or else the name of a file in `folder` that holds the given rows."""
    if given is None or isinstance(given, str | Path):
        return given and str(given)
    if isinstance(given, list | tuple) and all(isinstance(one, str | Path) for one in given):
        return [str(one) for one in given]
    return str(write_rows(given, folder / name))


def write_rows(rows: Any, stem: Path) -> Path:
    """Writes rows in the format that keeps the most of them, and returns the file."""
    package, path = type(rows).__module__.partition(".")[0], stem.with_suffix(".jsonl")
    if isinstance(rows, Mapping):
        keys = ", ".join(repr(key)[:40] for key in list(rows)[:6])
        raise SwarmnodeError(
            f"{stem.name} is a mapping with the keys {keys}, such as splits, and not rows.", _ROWS
        )
    try:
        if package == "datasets":  # Parquet keeps the names of a ClassLabel column
            rows.to_parquet(path := stem.with_suffix(".parquet"))
        elif package == "pandas" and hasattr(rows, "columns"):
            _write_lines(rows.astype(object).where(rows.notna(), None).to_dict("records"), path)
        elif isinstance(rows, Iterable):
            _write_lines(rows, path)
        else:
            raise SwarmnodeError(f"{stem.name} cannot be of the type {type(rows).__name__}.", _ROWS)
    except (TypeError, ValueError) as error:
        raise SwarmnodeError(f"{stem.name} cannot be stored: {first_line(error)[:200]}.", _ROWS) from error
    return path


def _write_lines(rows: Iterable[object], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, default=_as_json) + "\n" for row in rows)


def _as_json(value: Any) -> object:
    """numpy's numbers and arrays as Python's, and dates as ISO text."""
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a value is of the type {type(value).__name__}")


def as_reward_file(given: Any, home: Home) -> Any:
    """A file's name as it is, or else the name of a file in the home that defines the given functions."""
    functions: list[Callable[..., object]] = list(given) if isinstance(given, list | tuple) else [given]
    if not (functions and all(map(callable, functions))):
        return given
    import cloudpickle

    try:
        pickled = cloudpickle.dumps(functions)
    except Exception as error:  # whatever a function refers to may refuse in its own way
        raise SwarmnodeError(
            f"The reward function cannot be sent to the process that scores: {first_line(error)[:200]}.",
            "Open files, locks and clients inside the function, or put it in a .py file.",
        ) from error
    home.make()
    source = _REWARD_FILE.format(path=[str(Path(folder).absolute()) for folder in sys.path], pickled=pickled)
    write_atomically(path := home.store.folder / "reward_functions.py", source.encode())
    return str(path)
