"""A run with the version and revision that it froze."""

from dataclasses import dataclass

from eval_pipeline.plans.versions import Version
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets.revisions import Revision


@dataclass(frozen=True)
class RunContext:
    """A run with what it froze, and the revision whose labels apply."""

    run: Run
    version: Version
    revision: Revision
    labels: Revision
