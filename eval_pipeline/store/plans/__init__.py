"""Plans: their versions, snapshots and stored files."""
