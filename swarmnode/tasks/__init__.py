"""Questions, and the strict checks of their answers."""
