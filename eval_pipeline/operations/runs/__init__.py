"""Making, resuming and re-scoring runs."""
