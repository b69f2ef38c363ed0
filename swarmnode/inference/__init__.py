"""Samplers, and the rollout loop that runs them in environments."""

import swarmnode.model  # noqa: F401 - it sets torch's variables, which must come before torch loads
