"""metrics.jsonl: one line for each round. Rounds that a kill undid are removed."""

import errno
import json
import math
import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from swarmnode.storage.files import json_line, open_private, parse_line
from swarmnode.storage.records import RoundMetrics
from swarmnode.storage.tail import Tail

MAX_BYTES = 64 * 2**20
OLDER_FILES = 3


class MetricsLog:
    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._newest_first = with_older(path)

    def read(self, take: Callable[[RoundMetrics], None]) -> None:
        """Calls `take` with each round's metrics, oldest first."""

        def parse(text: bytes, _offset: int) -> None:
            if line := parse_round(text):
                take(line)

        Tail(self._newest_first, parse, lambda: None).advance(math.inf)

    def append(self, metrics: RoundMetrics) -> None:
        path = self._newest_first[0]
        if path.exists() and path.stat().st_size >= self._max_bytes:
            # Not logging's RotatingFileHandler: it would hide a full disk, and name the files differently.
            for older, newer in pairwise(reversed(self._newest_first)):
                if newer.exists():
                    newer.replace(older)
        data = json_line(metrics.as_json())
        with open(path, "ab", buffering=0, opener=open_private) as file:
            start = file.tell()
            if file.write(data) != len(data):
                file.truncate(start)  # half a line would spoil the next one too
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def rewind(self, round: int) -> None:
        """Drops a half-written last line, and the rounds after `round`, which will run again."""
        for path in filter(Path.exists, self._newest_first):
            kept = max((end for end, number in _line_ends(path) if number <= round), default=0)
            with path.open("r+b") as file:
                file.truncate(kept)
            if kept:
                return


def with_older(path: Path) -> list[Path]:
    """A rotated log's files, newest first."""
    return [path, *(path.with_suffix(f".{n}.jsonl") for n in range(1, OLDER_FILES + 1))]


def parse_round(line: bytes) -> RoundMetrics | None:
    """None for a damaged line, so that the other lines can still be read."""
    metrics = parse_line(RoundMetrics, line)
    return metrics if metrics and {"round", "time"} <= metrics.model_fields_set else None


def _line_ends(path: Path) -> Iterator[tuple[int, int]]:
    end = 0
    with path.open("rb") as file:
        for line in file:
            end += len(line)
            try:
                if line.endswith(b"\n"):
                    yield end, int(json.loads(line)["round"])
            except (ValueError, KeyError, TypeError):
                continue
