"""Revisions of test sets. They are frozen, so materialising one only describes it."""

from typing import Any

import dagster as dg

from eval_pipeline.assets.metadata import ASSET_GROUP, build_asset_key
from eval_pipeline.assets.partitions import revision_partitions
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.store.test_sets.revisions import Revision

REVISIONS = build_asset_key("revisions")


def _build_metadata(revision: Revision) -> dict[str, Any]:
    return {
        "cases": revision.cases,
        "held out": revision.held_out,
        "fields": ", ".join(revision.layout.fields),
        "labels": ", ".join(revision.layout.checks),
        "from": revision.summary,
        "by": revision.author,
    }


def build_revision_materialisation(revision: Revision) -> dg.AssetMaterialization:
    """Build the event for `revision`. Saving needs no Dagster, so the sensor or next launch reports it."""
    return dg.AssetMaterialization(REVISIONS, partition=str(revision), metadata=_build_metadata(revision))


@dg.asset(key=REVISIONS, partitions_def=revision_partitions, group_name=ASSET_GROUP, kinds={"parquet"})
def revisions(context: dg.AssetExecutionContext, evalpipe: WorkspaceResource) -> dg.MaterializeResult[None]:
    """One frozen, numbered state of a test set."""
    with evalpipe.open_workspace(context.log.info) as workspace:
        return dg.MaterializeResult(metadata=_build_metadata(workspace.get_revision(context.partition_key)))
