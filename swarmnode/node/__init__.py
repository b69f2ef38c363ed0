"""A node's training loop and its life cycle: start, round, pause and stop."""
