"""Sorts a set's cases in chunks. DuckDB can spill a sort of short rows, but not of long ones."""

import math
import sys
from itertools import pairwise

from eval_pipeline.store.database import DatabaseSession

MAX_CHUNK_BYTES = 150_000_000


def compute_chunk_count(total_bytes: float) -> int:
    return max(1, math.ceil(total_bytes / MAX_CHUNK_BYTES))


def estimate_mean_text_bytes(db: DatabaseSession, cases: str) -> float:
    """Estimate from the first rows. Stored cases are in hash order, so those are a random sample."""
    size = "strlen(fields) + coalesce(strlen(context), 0)"
    (mean,) = db.fetch_row(f"SELECT coalesce(avg({size}), 0) FROM (FROM {cases} LIMIT 256)")
    return float(mean)


def estimate_text_bytes(db: DatabaseSession, cases: str) -> float:
    (case_count,) = db.fetch_row(f"SELECT count(*) FROM {cases}")
    return float(estimate_mean_text_bytes(db, cases) * case_count)


def build_position_filters(db: DatabaseSession, cases: str, chunk_count: int) -> list[str]:
    """Return SQL conditions that partition `cases` into `chunk_count` consecutive position ranges."""
    if chunk_count < 2:
        return ["true"]
    (boundaries,) = db.fetch_row(
        f"SELECT quantile_disc(position, {[i / chunk_count for i in range(1, chunk_count)]}) FROM {cases}"
    )
    return [
        f"position >= {low} AND position < {high}" for low, high in pairwise([0, *boundaries, sys.maxsize])
    ]
