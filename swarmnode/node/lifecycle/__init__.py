"""What every running node has: a status, limits on its resources, and ways to pause and stop it."""
