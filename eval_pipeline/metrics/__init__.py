"""Scores of free-text outputs."""
