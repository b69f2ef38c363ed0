"""Adapters between members. Weights move only if one side publishes them and the other asks."""
