"""Environments of several turns: built-in games, and those that users write."""
