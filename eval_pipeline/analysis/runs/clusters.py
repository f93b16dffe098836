"""SQL for cluster ids and cluster moments."""

from eval_pipeline.store.runs.run_context import RunContext

# Cases that are not independent of each other share this id.
CLUSTER_ID_SQL = "CASE WHEN c.cluster IS NULL THEN c.id ELSE hash(c.cluster) END"


def is_clustered(run_context: RunContext) -> bool:
    return (
        run_context.run.repeats > 1
        or run_context.revision.layout.cluster
        or run_context.labels.layout.cluster
    )


def build_moments_sql(total_sql: str, success_sql: str, clusters: str = "1") -> str:
    """Return SQL for the fields of `ClusterMoments` as a list. Each row is weighted by `clusters`."""
    terms = (
        total_sql,
        success_sql,
        f"{total_sql}::DOUBLE * {total_sql}",
        f"{total_sql}::DOUBLE * {success_sql}",
        f"{success_sql}::DOUBLE * {success_sql}",
    )
    return "[" + ", ".join(f"coalesce(sum({term} * {clusters}), 0)::DOUBLE" for term in terms) + "]"
