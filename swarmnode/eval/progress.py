"""Shows how far `eval` or `predict` has come."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

LEAST_BATCH = 64  # completions; a smaller batch takes nearly as long to decode
_SECONDS_BETWEEN_LINES = 10.0

T = TypeVar("T")


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def in_batches(questions: Sequence[T], size: int, title: str) -> Iterator[Sequence[T]]:
    """Yields the questions in batches, with a progress bar in a terminal or notebook, or else log lines."""
    is_shown, logged_at = in_notebook() or sys.stderr.isatty(), time.monotonic()
    with tqdm(total=len(questions), desc=title, unit="question", disable=not is_shown, leave=False) as bar:
        for start in range(0, len(questions), size):
            if not is_shown and time.monotonic() - logged_at > _SECONDS_BETWEEN_LINES:
                log.info("%s: %d of %d questions.", title, start, len(questions))
                logged_at = time.monotonic()
            yield (batch := questions[start : start + size])
            bar.update(len(batch))
