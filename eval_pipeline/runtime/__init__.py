"""Runs a version's Python functions in worker processes, and records what they use."""
