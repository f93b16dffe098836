"""Dagster assets: revisions, answers, scores, holdout reports and verdicts."""
