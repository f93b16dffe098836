"""A comparison's verdict on each check, and the gate as a blocking check."""

from typing import Any

import dagster as dg

from eval_pipeline.assets.metadata import (
    ASSET_GROUP,
    build_asset_key,
    build_markdown_metadata,
    build_table_metadata,
)
from eval_pipeline.assets.partitions import comparison_partitions, list_parent_keys, run_ids
from eval_pipeline.assets.scores import HOLDOUT_REPORT, SCORES
from eval_pipeline.operations.runs.rescoring import materialise_verdicts
from eval_pipeline.reports.gate.comparison_details import build_comparison_detail_blocks
from eval_pipeline.reports.gate.comparisons import build_changes_table, build_holdout_changes_table
from eval_pipeline.reports.gate.findings import format_gate_reason
from eval_pipeline.resources.dagster_internals import ParentMapping, build_blocking_check
from eval_pipeline.resources.workspace import WorkspaceResource

VERDICTS = build_asset_key("verdicts")


@dg.asset(
    key=VERDICTS,
    deps=[
        dg.AssetDep(key, partition_mapping=ParentMapping(list_parent_keys))
        for key in (SCORES, HOLDOUT_REPORT)
    ],
    partitions_def=comparison_partitions,
    group_name=ASSET_GROUP,
    kinds={"duckdb"},
    check_specs=[
        build_blocking_check("gate", VERDICTS, comparison_partitions, "The candidate may be published.")
    ],
)
def verdicts(context: dg.AssetExecutionContext, evalpipe: WorkspaceResource) -> dg.MaterializeResult:  # type: ignore[type-arg]
    """Run B against run A on each check: better, worse or within noise."""
    with evalpipe.open_workspace(context.log.info) as workspace:
        comparison = materialise_verdicts(workspace, *map(workspace.get_run, run_ids(context.partition_key)))
    metadata: dict[str, Any] = {
        "headline": comparison.headline,
        "findings": " ".join(comparison.sentences),
        "gate": comparison.gate,
        "baseline": comparison.a,
        "candidate": comparison.b,
        "labels revision": comparison.labels_revision,
    }
    if not comparison.skewed:
        metadata["checks"] = build_table_metadata(build_changes_table(comparison))
        metadata["details"] = build_markdown_metadata(build_comparison_detail_blocks(comparison))
        if holdout := build_holdout_changes_table(comparison):
            metadata["holdout"] = build_table_metadata(holdout)
    metadata |= {f"verdict of {check}": str(result.verdict) for check, result in comparison.checks.items()}
    gate = dg.AssetCheckResult(
        passed=comparison.passes,
        description=format_gate_reason(comparison),
        metadata={"gate": comparison.gate},
    )
    return dg.MaterializeResult(metadata=metadata, check_results=[gate])
