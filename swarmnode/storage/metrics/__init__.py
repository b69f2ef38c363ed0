"""A node's metrics: the log of its rounds, their summary, and copies for other tools."""
