"""What a node accepts from its peers, and keeps until it trains on it."""
