"""Deciding how a model will run on this machine, before its weights are loaded."""
