"""The learning algorithm: what a node samples, shares, asks for and trains on. Start at algorithm.py."""
