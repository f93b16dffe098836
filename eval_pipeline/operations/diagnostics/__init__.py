"""Explaining results: diagnosis, trends, reports, SQL and pages of rows."""
