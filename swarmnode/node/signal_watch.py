"""Notices when a node's groups all have equal rewards, so that its rounds teach nothing, and says why."""

import logging

from swarmnode.storage.records import RoundMetrics

log = logging.getLogger(__name__)

_GROUPS_IN_A_ROW = 24


class SignalWatch:
    def __init__(self, group_size: int) -> None:
        self._group_size = group_size
        self._groups, self._cut_off, self._reward = 0, 0, 0.0  # since the last group whose rewards differed
        self._patience = _GROUPS_IN_A_ROW

    def advice_after(self, metrics: RoundMetrics) -> str:
        """Advice on why the node is not learning, or "" if it is.

        The advice is logged at growing intervals.
        """
        if (
            metrics.groups_flat < metrics.groups_local
            or metrics.demonstrations_made
            or metrics.demonstrations_used
            or metrics.answers_used
        ):
            self._groups, self._cut_off, self._reward = 0, 0, 0.0
            return ""
        self._groups += metrics.groups_local
        self._cut_off += metrics.episodes_cut_off
        self._reward += (metrics.reward_local or 0) * metrics.groups_local
        if self._groups < _GROUPS_IN_A_ROW:
            return ""
        advice = (
            f"The last {self._groups} groups had equal rewards, so they teach nothing. {self._cause(metrics)}"
        )
        if self._groups >= self._patience:
            self._patience = 4 * self._groups
            log.warning("%s", advice)
        return advice

    def _cause(self, metrics: RoundMetrics) -> str:
        if metrics.episodes_unscored and metrics.reward_local is None:
            return "The scorer gives no scores: see the log."
        if 2 * self._cut_off > self._groups * self._group_size:
            return "Most answers are cut off: raise --max-new-tokens, unless the questions are too hard."
        if metrics.reward_parts:
            return "See how the reward functions score its answers, with `swarmnode tasks score`."
        if 2 * self._reward > self._groups:
            return "The questions are too easy: choose harder ones with --tasks."
        return (
            "The questions may be too hard: try easier --tasks, a larger --model, or `swarmnode tasks check`."
        )
