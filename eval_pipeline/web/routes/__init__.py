"""The review app's route handlers."""
