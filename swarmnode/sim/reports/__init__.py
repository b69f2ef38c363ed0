"""A sweep's figures, tables and plots."""
