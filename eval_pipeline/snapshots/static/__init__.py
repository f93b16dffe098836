"""Finds the files and variables that source names, without running it."""
