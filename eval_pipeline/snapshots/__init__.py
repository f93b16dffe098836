"""Capturing, matching and restoring the files that a version's Python functions use."""
