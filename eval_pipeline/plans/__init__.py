"""Plans: the specification of a target and its checks."""
