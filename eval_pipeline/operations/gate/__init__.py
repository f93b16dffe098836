"""Comparing two versions, gating and publishing."""
