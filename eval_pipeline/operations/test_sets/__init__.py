"""Importing and editing test sets and their labels."""
