"""The blocks that a report is made of, and their renderers."""
