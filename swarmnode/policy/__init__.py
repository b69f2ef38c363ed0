"""The model: planning, sampling and learning. Importing this package does not load torch."""
