"""Runs: their records, attempts, rows and reports."""
