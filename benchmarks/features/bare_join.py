"""A minimal comparison: joins both runs' answers with the labels, and counts fixes and regressions."""

import sys
from pathlib import Path

import duckdb

a, b, questions = sys.argv[1:]
labels = max(Path(".evalpipe/sets/cases/files").glob("labels.*"), key=lambda path: path.stat().st_mtime)


def right(run: str, index: int) -> str:
    reading = f"{run}.readings[{index + 1}]"
    answer = f"{reading}.answer" if index % 5 < 3 else f"if({reading}.probability >= 0.5, 'yes', 'no')"
    return f"({answer} = labels['q{index}'])"


counts = [
    f"count_if({right(now, k)} AND NOT {right(before, k)})"
    for k in range(int(questions))
    for now, before in ("ba", "ab")
]
query = f"""SELECT {", ".join(counts)} FROM '{labels}' l
    JOIN '.evalpipe/runs/{a}/rows/answers/*.parquet' a USING (id)
    JOIN '.evalpipe/runs/{b}/rows/answers/*.parquet' b ON b.id = a.id AND b.repeat = a.repeat"""
print(duckdb.sql(query).fetchall())
