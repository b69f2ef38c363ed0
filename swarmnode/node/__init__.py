"""A running node: its round, its home folder and its network process."""
