"""Attention, matrix products and fused layers for the shared-prefix runner."""
