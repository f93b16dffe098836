"""Pairing two runs, and the gate's rules."""
