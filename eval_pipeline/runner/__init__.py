"""Executes a batch of a run: calls, retries, rate limits and the spend cap."""
