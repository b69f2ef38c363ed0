"""Sampling the next round's groups while this round's are trained on, if the sampler has its own device."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import NamedTuple

from swarmnode.algorithm.algorithm import Algorithm, Attempts
from swarmnode.types import Sampler

log = logging.getLogger(__name__)

MAX_STALENESS = 1  # policy versions between sampling a group and training on it


class _Ahead(NamedTuple):
    attempts: Future[Attempts]
    algorithm: Algorithm
    version: int


class Lookahead:
    def __init__(self, check_for_stop: Callable[[], None]) -> None:
        self._check_for_stop, self._thread = check_for_stop, ThreadPoolExecutor(1)
        self._ahead: _Ahead | None = None

    def start(self, algorithm: Algorithm, sampler: Sampler, version: int) -> None:
        ahead = algorithm.for_next_round()
        self._ahead = _Ahead(self._thread.submit(ahead.first_attempts, sampler), ahead, version)

    def take(self, algorithm: Algorithm, version: int) -> Attempts | None:
        """The groups sampled ahead, or None if they are too old. Also hands their state to `algorithm`."""
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return None
        while wait([ahead.attempts], 0.1).not_done:
            self._check_for_stop()
        if ahead.algorithm.tasks is not algorithm.tasks or version - ahead.version > MAX_STALENESS:
            log.info("The tasks changed or the model was rolled back, so this round is sampled again.")
            return None
        attempts = ahead.attempts.result()
        # The progress through task files changed after the copy was made, with the last round's training.
        algorithm.state = replace(ahead.algorithm.state, file_answers=algorithm.state.file_answers)
        return attempts
