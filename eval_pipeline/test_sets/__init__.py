"""Cases, and the reading, writing and merging of test set files."""
