"""Membership, and the verification and buffering of peers' rollouts."""
