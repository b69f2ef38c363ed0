"""Swarms on one machine: scenarios, runs and reports."""
