"""Settings, and reading them from files, variables and flags."""
