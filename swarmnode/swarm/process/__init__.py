"""The network process: gossip and verification, supervised by the node and without torch."""
