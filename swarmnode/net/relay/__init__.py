"""libp2p circuit relay v2, through which members behind NAT are called."""
