"""A read-only web view of a node's home or a simulation's folder. It only reads their files."""
