"""One model for a whole team: members train by themselves, and average their adapters every few steps."""
