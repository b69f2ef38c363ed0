"""Engines, which turn prompt tokens into sampled tokens: our own decoding loops and caches, and vLLM."""
