"""Limits on turns and tokens that start low and grow, so that early rounds are short (after AgentGym-RL)."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from swarmnode.types import RolloutGroup

log = logging.getLogger(__name__)

_GROWTH, _ROUNDS = 1.5, 10
_LEAST_TOKENS, _LEAST_TURNS = 16, 2


@dataclass
class Horizon:
    share: float = 0.25  # the share of the full limits that is allowed now
    rounds: int = 0  # rounds since the limits were reviewed; the next two fields reset with it
    failures: int = 0
    cut_off: int = 0

    def limits(self, tokens: int, turns: int) -> tuple[int, int]:
        return self._part(tokens, _LEAST_TOKENS), self._part(turns, _LEAST_TURNS)

    def observe(self, groups: Sequence[RolloutGroup]) -> None:
        """Every ten rounds, raises the limits if they cut off at least half of the episodes that failed."""
        failed = [one for group in groups for one in group.episodes if one.truncated or one.reward < 1]
        self.rounds += bool(groups)
        self.failures += len(failed)
        self.cut_off += sum(one.truncated for one in failed)
        if self.rounds < _ROUNDS:
            return
        if 2 * self.cut_off >= self.failures and self.share < 1:
            self.share = min(_GROWTH * self.share, 1)
            log.info("Episodes may now use %.0f%% of the turns and tokens.", 100 * self.share)
        self.rounds = self.failures = self.cut_off = 0

    def _part(self, limit: int, least: int) -> int:
        return min(limit, max(least, math.ceil(self.share * limit)))
