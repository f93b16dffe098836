"""The only package that depends on the on-disk format."""
