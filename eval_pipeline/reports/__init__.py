"""Findings as sentences, tables and files."""
