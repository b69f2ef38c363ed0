"""The syntax of `--tasks`: a name, then levels after a colon, then a weight after an at sign."""

import re
import unicodedata
from dataclasses import dataclass

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import TaskEntry

_WEIGHT = re.compile(r"(.+)@([-+]?[\d.]+(?:e[-+]?\d+)?|[^./\\@:]*)", re.IGNORECASE)
_LEVELS = re.compile(r"(.+):(\d{1,4})(?:-(\d{1,4}))?")
_MAX_WEIGHT = 1e6


@dataclass(frozen=True)
class Item:
    text: str
    name: str
    levels: range | None
    weight: float | None

    def narrow(self, entry: TaskEntry) -> TaskEntry:
        levels = entry.levels if self.levels is None else tuple(self.levels)
        if not levels or not set(levels) <= set(entry.levels):
            raise SwarmnodeError(
                f"{self.text!r} asks for levels that {entry.id} lacks. "
                f"Use {min(entry.levels)}-{max(entry.levels)}."
            )
        return entry.model_copy(update={"levels": levels, "weight": self.weight or entry.weight})


def parse_item(text: str) -> Item:
    name, levels, weight = text, None, None
    if found := _WEIGHT.fullmatch(name):
        name, weight = found[1], _weight(found[2], text)
    if found := _LEVELS.fullmatch(name):
        name, levels = found[1], range(int(found[2]), int(found[3] or found[2]) + 1)
    return Item(text, name, levels, weight)


def _weight(number: str, text: str) -> float:
    try:
        if 0 < (weight := float(number)) <= _MAX_WEIGHT:
            return weight
    except ValueError:
        pass
    raise SwarmnodeError(
        f"{text!r} needs a weight above 0 and up to {_MAX_WEIGHT:,.0f} after the @, like @3."
    )


def slug(name: str) -> str:
    """Turns a name into a task id. An id has no dot, so it is never taken for a file's name."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9_]+", "-", letters).strip("-_")[:56] or "task"
