"""Making a swarm's manifest, and changing it later."""
