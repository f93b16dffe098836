"""Routes a support ticket to the intent whose example messages are most similar to it."""
