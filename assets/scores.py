"""A run's scores and holdout report, from its stored answers and the newest labels."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.assets.answers import ANSWERS
from eval_pipeline.assets.metadata import (
    ASSET_GROUP,
    build_asset_key,
    build_markdown_metadata,
    build_table_metadata,
)
from eval_pipeline.assets.partitions import run_ids, run_partitions
from eval_pipeline.operations.runs.rescoring import rescore_run
from eval_pipeline.reports.diagnostics.triage import build_findings_list, triage_run
from eval_pipeline.reports.runs.headline import format_pass_rate
from eval_pipeline.reports.runs.options import build_confusion_table, build_options_table
from eval_pipeline.reports.runs.summary import (
    BIASED_SAMPLE_NOTE,
    build_breaches_table,
    build_checks_table,
    build_holdout_table,
)
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.settings import GateSettings

SCORES, HOLDOUT_REPORT = build_asset_key("scores"), build_asset_key("holdout_report")

_DESCRIPTIONS = {
    SCORES: "Each check's counts on the listed cases, with the newest labels. It never calls the target.",
    HOLDOUT_REPORT: "Each check's counts on the held-out cases, whose text is never shown.",
}


@dg.multi_asset(
    name="score",
    specs=[
        dg.AssetSpec(
            key,
            deps=[ANSWERS],
            description=description,
            partitions_def=run_partitions,
            group_name=ASSET_GROUP,
            kinds={"duckdb"},
            skippable=True,
        )
        for key, description in _DESCRIPTIONS.items()
    ],
    can_subset=True,
)
def score(context: dg.AssetExecutionContext, evalpipe: WorkspaceResource) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
    with evalpipe.open_workspace(context.log.info) as workspace:
        summary = rescore_run(workspace, workspace.get_run(*run_ids(context.partition_key)))
        gate_settings = workspace.settings.get_plan(summary.plan).gate
    common_metadata: dict[str, Any] = {
        "run": summary.run,
        "status": summary.status,
        "labels revision": summary.labels_revision,
    }
    for key, metadata in (
        (SCORES, _build_scores_metadata(summary, gate_settings)),
        (HOLDOUT_REPORT, _build_holdout_metadata(summary)),
    ):
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=common_metadata | metadata)


def _build_scores_metadata(summary: RunSummary, gate_settings: GateSettings) -> dict[str, Any]:
    """Build metadata from `summary` alone, without further queries, since every run executes this."""
    if summary.skewed:
        return {"headline": BIASED_SAMPLE_NOTE}
    metadata: dict[str, Any] = {
        "headline": format_pass_rate(summary),
        "findings": build_markdown_metadata([build_findings_list(triage_run(summary, gate_settings))]),
        "pass rate": summary.pass_rate,
        "passing every check": summary.every_check.rate,
        "checks": build_table_metadata(build_checks_table(summary)),
    }
    if breaches := build_breaches_table(summary):
        metadata["breaches"] = build_table_metadata(breaches)
    for check, counts in summary.checks.items():
        metadata[f"rate of {check}"] = counts.rate
        if counts.options and counts.scored:
            metadata[f"options of {check}"] = build_table_metadata(
                build_options_table(counts, every_option=True)
            )
            metadata[f"confusion of {check}"] = build_table_metadata(build_confusion_table(counts))
    return metadata


def _build_holdout_metadata(summary: RunSummary) -> dict[str, Any]:
    table = build_holdout_table(summary)
    if table is None or summary.skewed:
        return {"held out": summary.held_out}
    rates = {
        f"rate of {check}": counts.holdout.rate for check, counts in summary.checks.items() if counts.holdout
    }
    return {"held out": summary.held_out, "checks": build_table_metadata(table), **rates}
