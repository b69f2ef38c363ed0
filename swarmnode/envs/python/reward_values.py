"""Which values a user's code may give as a reward."""

from contextlib import suppress
from typing import Any

# Sums over parts, turns and rounds stay finite, and so does a reward's square in 32 bits.
MAX_REWARD = 1e12
REWARD_RANGE = "from -1e12 to 1e12"


def as_reward(value: Any) -> float | None:
    """A number, or an array or tensor of one number, as a float. None for anything else, NaN included."""
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes) and abs(reward := float(number)) <= MAX_REWARD:
            return reward
    return None
