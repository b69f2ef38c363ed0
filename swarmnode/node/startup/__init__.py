"""What a node checks and restores before its first round."""
