"""A run's statistics, as blocks."""
