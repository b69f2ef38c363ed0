"""Multi-turn environments: the built-in games, and the base class for users' environments."""
