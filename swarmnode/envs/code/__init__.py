"""Tasks whose answer is Python code, scored by tests in the sandbox."""
