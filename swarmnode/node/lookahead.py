"""Sampling the next round's groups while this round's are trained on, if the sampler has its own device."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import deepcopy
from typing import NamedTuple

from swarmnode.envs.taskset import TaskSet
from swarmnode.node.sampling import SamplingState
from swarmnode.types import RolloutGroup

log = logging.getLogger(__name__)

MAX_STALENESS = 1  # policy versions between sampling a group and training on it


class _Ahead(NamedTuple):
    groups: Future[list[RolloutGroup]]
    state: SamplingState
    tasks: TaskSet
    version: int


class Lookahead:
    def __init__(self, check_for_stop: Callable[[], None]) -> None:
        self._check_for_stop, self._thread = check_for_stop, ThreadPoolExecutor(1)
        self._ahead: _Ahead | None = None

    def start(
        self,
        sample: Callable[[SamplingState], list[RolloutGroup]],
        state: SamplingState,
        tasks: TaskSet,
        version: int,
    ) -> None:
        state = deepcopy(state)
        self._ahead = _Ahead(self._thread.submit(sample, state), state, tasks, version)

    def take(self, state: SamplingState, tasks: TaskSet, version: int) -> list[RolloutGroup] | None:
        """None if this round must sample for itself. Otherwise `state` moves on as if it had."""
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return None
        while wait([ahead.groups], 0.1).not_done:
            self._check_for_stop()
        if ahead.tasks is not tasks or version - ahead.version > MAX_STALENESS:
            log.info("The tasks changed or the model was rolled back, so this round is sampled again.")
            return None
        groups = ahead.groups.result()
        vars(state).update(vars(ahead.state))
        return groups
