"""Held-out evaluation, task checks and export."""
