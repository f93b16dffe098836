"""Readers for the file formats of a test set."""
