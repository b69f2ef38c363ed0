"""The two libp2p implementations that a node can run on: the Go daemon, and py-libp2p."""
