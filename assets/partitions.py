"""Three sets of partitions. A key holds its parents' keys: `tickets@3`, `tickets@3~RUN`, and two of those."""

import dagster as dg

from eval_pipeline.store.runs.records import Run

SEPARATOR = "~"
PARTITION_TAG = "dagster/partition"
REVISIONS, RUNS, COMPARISONS = "evalpipe_revisions", "evalpipe_runs", "evalpipe_comparisons"

revision_partitions = dg.DynamicPartitionsDefinition(name=REVISIONS)
run_partitions = dg.DynamicPartitionsDefinition(name=RUNS)
comparison_partitions = dg.DynamicPartitionsDefinition(name=COMPARISONS)


def format_revision_key(run: Run) -> str:
    return f"{run.set}@{run.revision}"


def format_run_key(run: Run) -> str:
    return f"{format_revision_key(run)}{SEPARATOR}{run.id}"


def format_comparison_key(baseline: Run, candidate: Run) -> str:
    return f"{format_run_key(baseline)}{SEPARATOR}{format_run_key(candidate)}"


def run_ids(key: str) -> list[str]:
    """Return the run id in a run's partition `key`, or the two in a comparison's."""
    return key.split(SEPARATOR)[1::2]


def list_parent_keys(key: str) -> list[str]:
    parts = key.split(SEPARATOR)
    return parts[:1] if len(parts) == 2 else [SEPARATOR.join(parts[:2]), SEPARATOR.join(parts[2:])]
