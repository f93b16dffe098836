"""User-facing operations, shared by all interfaces."""
