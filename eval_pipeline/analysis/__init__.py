"""Scoring and comparing stored answers."""
