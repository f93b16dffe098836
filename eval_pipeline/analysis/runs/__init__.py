"""Scoring one run. `scoring` is the only scorer."""
