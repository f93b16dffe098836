"""Estimates a run's call count before the run is created."""

from eval_pipeline.plans.versions import Version
from eval_pipeline.runner.pending_work import WorkCount
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets.revisions import Revision, build_label_lookup_sql, build_labelled_sql


def estimate_call_count(
    store: Store, db: DatabaseSession, version: Version, revision: Revision, repeats: int
) -> WorkCount:
    judged = [
        f"count({build_label_lookup_sql(metric.label_keys) if metric.label_keys else '*'})"
        for metric in version.metrics.values()
        if metric.judge
    ]
    cases, *judgements = db.fetch_row(
        f"SELECT {', '.join(['count(*)', *judged])} FROM {build_labelled_sql(store, revision)}"
    )
    return WorkCount([], cases * repeats, cases * repeats, sum(judgements) * repeats)
