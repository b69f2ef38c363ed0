"""Tools that a model may call before it answers."""
