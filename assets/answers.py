"""A run's answers: its cases fan out over batches, each of which asks only what is still unanswered."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from eval_pipeline.assets.metadata import ASSET_GROUP, build_asset_key, build_table_metadata
from eval_pipeline.assets.partitions import list_parent_keys, run_ids, run_partitions
from eval_pipeline.assets.revisions import REVISIONS
from eval_pipeline.operations.gate.early_stopping import run_until_decided
from eval_pipeline.operations.runs.job_steps import StepContext, open_step
from eval_pipeline.reports.runs.summary import build_errors_table, format_cost_summary
from eval_pipeline.resources.dagster_internals import ParentMapping, build_blocking_check
from eval_pipeline.resources.workspace import IO_MANAGER_KEY, WorkspaceResource

ANSWERS = build_asset_key("answers")
# Identifies the attempt that a Dagster run executes.
LAUNCH_TAG = "evalpipe/launch"

# A single call is retried inside its batch. This is for a step that crashes or is killed.
_MAX_RETRIES = 3
_RETRY_POLICY = dg.RetryPolicy(max_retries=_MAX_RETRIES, delay=1, backoff=dg.Backoff.EXPONENTIAL)


def get_attempt_token(dagster_run: dg.DagsterRun) -> str | None:
    # Re-executing a Dagster run copies its tags, but starts a new attempt.
    return None if dagster_run.parent_run_id else dagster_run.tags.get(LAUNCH_TAG)


@contextmanager
def _open_op_step(context: dg.OpExecutionContext, evalpipe: WorkspaceResource) -> Iterator[StepContext]:
    token = get_attempt_token(context.run)
    with evalpipe.open_workspace(context.log.info) as workspace:
        run = workspace.get_run(*run_ids(context.partition_key))
        with open_step(
            workspace, run, token, context.run.run_id, last_try=context.retry_number >= _MAX_RETRIES
        ) as step_context:
            yield step_context


@dg.op(
    name="open_batches",
    ins={"revision": dg.In(dg.Nothing)},
    out=dg.DynamicOut(int, io_manager_key=IO_MANAGER_KEY),
    retry_policy=_RETRY_POLICY,
)
def open_batches(
    context: dg.OpExecutionContext, evalpipe: WorkspaceResource
) -> Iterator[dg.DynamicOutput[int]]:
    """The batches that have cases left."""
    with _open_op_step(context, evalpipe) as step_context:
        run_until_decided(step_context)
        batches = step_context.prepare_batches()
    for batch in batches:
        yield dg.DynamicOutput(batch, mapping_key=str(batch))


@dg.op(name="answer_batch", out=dg.Out(int, io_manager_key=IO_MANAGER_KEY), retry_policy=_RETRY_POLICY)
def answer_batch(context: dg.OpExecutionContext, evalpipe: WorkspaceResource, batch: int) -> dg.Output[int]:
    """Calls the target and the judge, storing each reply as it arrives."""
    with _open_op_step(context, evalpipe) as step_context:
        result = step_context.process_batch(batch)
    return dg.Output(batch, metadata={"cases": result.done, "failed": result.failed})


@dg.op(
    name="collect",
    out={"result": dg.Out(dg.Nothing), "complete": dg.Out(dg.Nothing)},
    retry_policy=_RETRY_POLICY,
)
def collect(context: dg.OpExecutionContext, evalpipe: WorkspaceResource, batches: list[int]) -> Iterator[Any]:
    """Completes the run."""
    with _open_op_step(context, evalpipe) as step_context:
        summary = step_context.finish_run()
    metadata: dict[str, Any] = {
        "run": summary.run,
        "version": f"{summary.plan}@{summary.version}",
        "target": summary.model,
        "answered": summary.answered,
        "failed": summary.failed,
        "reused": summary.reused,
        "batches asked": len(batches),
        "p95 latency (ms)": summary.latency_ms.p95,
        "cost": format_cost_summary(summary),
    }
    if summary.errors:
        metadata["errors"] = build_table_metadata(build_errors_table(summary))
    yield dg.Output(None, "result", metadata=metadata)
    yield dg.AssetCheckResult(
        asset_key=ANSWERS,
        check_name="complete",
        passed=not summary.not_run,
        metadata={"not run": summary.not_run},
    )


@dg.graph_asset(
    key=ANSWERS,
    ins={
        "revision": dg.AssetIn(
            REVISIONS, dagster_type=dg.Nothing, partition_mapping=ParentMapping(list_parent_keys)
        )
    },
    partitions_def=run_partitions,
    group_name=ASSET_GROUP,
    kinds={"parquet"},
    check_specs=[
        build_blocking_check("complete", ANSWERS, run_partitions, "Every case has an answer or an error.")
    ],
)
def answers(revision: None) -> Any:
    """One version's answers on one revision. Materialising a partition again resumes its run."""
    result, complete = collect(open_batches(revision).map(answer_batch).collect())
    return {"result": result, "evalpipe__answers_complete": complete}
