"""Comparisons and gate decisions, as results and as blocks."""
