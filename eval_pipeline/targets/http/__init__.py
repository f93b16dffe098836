"""The targets that are called over HTTP."""
