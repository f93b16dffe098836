"""Test sets: their revisions, cases and label changes."""
