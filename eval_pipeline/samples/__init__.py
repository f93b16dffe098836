"""Files that demo and init copy out."""
