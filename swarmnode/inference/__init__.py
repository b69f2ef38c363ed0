"""Samplers, and the rollout loop that runs them in environments."""
