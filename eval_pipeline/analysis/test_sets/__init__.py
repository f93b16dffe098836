"""A test set's contents, and the quality of its labels."""
