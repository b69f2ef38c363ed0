"""Measuring: held-out accuracy, the leaderboard, and checks of tasks."""
