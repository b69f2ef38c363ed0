"""What the Python interface adds to the commands: rows and functions from memory, progress, and results."""
