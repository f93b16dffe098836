"""Diagnoses of runs, as results and as blocks."""
