"""The command line. Each command imports its slow modules only when it runs, so that all start quickly."""
