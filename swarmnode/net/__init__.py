"""Transports, discovery and gossip."""
