"""Pages of cases and rows, exports and the SQL views."""
