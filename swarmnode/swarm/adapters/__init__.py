"""Shares LoRA adapters between members. Weights move only if one side publishes and the other asks."""
