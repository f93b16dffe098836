"""Where a run's misses are concentrated."""
