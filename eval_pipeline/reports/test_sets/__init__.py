"""Test sets and their labels, as results and as blocks."""
