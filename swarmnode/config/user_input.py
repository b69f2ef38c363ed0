"""Reads and checks what users type in files, variables and flags. Each error says where the value was."""

import difflib
import json
import os
import re
import shlex
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from swarmnode.errors import SwarmnodeError

_MAX_TOML_BYTES = 2**20
_LONGEST_SHOWN = 300  # characters of a bad value
Sourced = dict[str, tuple[Any, str]]  # each value with the place where the user gave it


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_values_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("it takes a value, not true or false")
        return value


Kind = TypeVar("Kind", bound=Options)


def sourced(table: Mapping[str, Any], place: str) -> Sourced:
    """A TOML table's values by setting name, each labelled with its key and `place` for use in errors."""
    found: Sourced = {}
    for key, value in table.items():
        name = key.replace("-", "_").lower()
        if name in found:
            raise SwarmnodeError(f"{place} sets {name} twice. Remove one of them.")
        found[name] = value, f"{key!r} in {place}"
    return found


def refuse_unknown(found: Sourced, known: Collection[str], where_listed: str) -> None:
    for name, (_, where) in found.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {close[0]}?" if close else where_listed
            raise SwarmnodeError(f"{where} is not a setting. {fix}")


def validated(kind: type[Kind], found: Sourced) -> Kind:
    """Builds `kind` from the values in `found` that it has fields for. Any others are ignored."""
    given = {name: value for name, (value, _) in found.items() if name in kind.model_fields}
    for name, value in given.items():
        for part in value if isinstance(value, tuple | list) else [value]:
            if isinstance(part, str | Path):
                require_text(str(part), found[name][1])
    try:
        return kind(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        value, where = found[str(problem["loc"][0])]
        shown = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        inner = "".join(f"{part}: " for part in problem["loc"][1:3] if isinstance(part, str))
        quoted = f"{shown!r:.{_LONGEST_SHOWN}}" + ("..." if len(repr(shown)) > _LONGEST_SHOWN else "")
        raise SwarmnodeError(f"{where} cannot be {quoted}: {inner}{reason}.") from None


def require_text(text: str, where: str) -> None:
    """Refuses input that was not UTF-8. Python turns its bad bytes into surrogates, which break libraries."""
    if found := re.search("[\ud800-\udfff]", text):
        raise SwarmnodeError(
            f"{where} is not UTF-8 text, at character {found.start() + 1}.",
            "Set the terminal to UTF-8, or convert the text with `iconv -f windows-1252 -t utf-8`.",
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(values: Mapping[str, Any]) -> str:
    """Settings as they would be typed on a command line."""
    words = []
    for name, value in sorted(values.items()):
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value not in (None, []):
            words += [flag(name), ",".join(value) if isinstance(value, list) else str(value)]
    return shlex.join(words)


def split_at_commas(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("give text, or a list of texts")
    return tuple(part.strip() for item in items for part in item.split(",") if part.strip())


def read_size(value: object, least: int) -> int:
    """Reads a size like 4GB as bytes. A bare number below `least` is refused, as it probably lacks a unit."""
    if isinstance(value, int) and value >= least:
        return value
    # ByteSize alone refuses 2Gi, and reads 1,5GB as one byte.
    match = re.fullmatch(r"(\d+(?:\.\d+)? *[kmgt]i?)b?(?:/s)?", str(value).strip(), re.IGNORECASE)
    size = match and int(TypeAdapter(ByteSize).validate_python(f"{match[1]}B"))
    if not size:
        raise ValueError("give a size with its unit, like 4GB or 1500MB")
    return size


def read_token_count(value: object) -> object:
    """Reads text like 250000, 250,000, 250k or 1.5M. Other types are left for pydantic to check."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\d{1,18}|\d{1,3}([,_]\d{3}){1,5}", text := value.strip().lower()):
        return int(re.sub("[,_]", "", text))
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d{1,3})?) ?([kmb])", text):
        return round(float(match[1]) * {"k": 10**3, "m": 10**6, "b": 10**9}[match[2]])
    raise ValueError("give a number of tokens, like 250000, 250k or 5M")


def read_hours(text: str) -> tuple[int, int]:
    """Reads a span like 22:00-07:00 as its start and end, in minutes after midnight."""
    clock = r" *([01]?\d|2[0-4])(?::([0-5]\d))? *"
    if match := re.fullmatch(f"{clock}[-\N{EN DASH}]{clock}", text):
        start, end = (60 * int(match[n]) + int(match[n + 1] or 0) for n in (1, 3))
        if start != end and max(start, end) <= 24 * 60:
            return start, end
    raise ValueError("give a start and an end on the 24-hour clock, like 22:00-07:00")


def server_url(typed: str) -> str:
    """An OpenAI-compatible API's base URL, from a bare server address or a /chat/completions URL."""
    url = typed.rstrip("/").removesuffix("/chat/completions")
    return f"{url}/v1" if url.count("/") == 2 else url


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_TOML_BYTES + 1)
    except OSError as error:
        raise SwarmnodeError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > _MAX_TOML_BYTES:
        raise SwarmnodeError(
            f"{path} is over {_MAX_TOML_BYTES >> 20} MiB, too large for settings. Check the path."
        )
    try:
        # JSON's detection of UTF-8, 16 and 32 works for TOML, because both start with an ASCII character.
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SwarmnodeError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SwarmnodeError(
            f'{path} is not valid TOML: {error}. Write lines like model = "name" and rounds = 100.'
        ) from None
    except RecursionError:
        raise SwarmnodeError(f"{path} is nested too deeply. Check that it is a file of settings.") from None
    except ValueError:
        raise SwarmnodeError(f"{path} has a number that is too long. Check its settings.") from None


def existing_file(name: str) -> Path:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's raises on an unknown user
    try:
        if path.is_file():
            path.open("rb").close()
            return path
        if path.exists():
            raise SwarmnodeError(f"{name} is a folder or a device. Name a task file.")
        beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    except OSError as error:
        raise SwarmnodeError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    close = difflib.get_close_matches(path.name, beside, 1, 0.8)
    fix = f"Did you mean {close[0]}?" if close else "Check the path; a data set is named hf:OWNER/NAME."
    raise SwarmnodeError(f"There is no such file as {name}. {fix}")
