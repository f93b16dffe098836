"""Jobs that take typed config, for schedules, sensors and the Launchpad. Their runs go to the queue."""

from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field, create_model

from eval_pipeline.errors import NoEvidenceError
from eval_pipeline.jobs.partition_sync import BASELINE_TAG, REVISION_TAG, RUN_TAG
from eval_pipeline.jobs.queue_launcher import QueueLauncher, open_job_workspace
from eval_pipeline.operations.gate import publication, workflow
from eval_pipeline.operations.runs import lifecycle
from eval_pipeline.operations.runs.run_options import RunOptions, build_run_options
from eval_pipeline.operations.test_sets import sets
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.formats.markdown import render_markdown
from eval_pipeline.reports.gate.comparisons import build_comparison_blocks
from eval_pipeline.reports.gate.findings import Comparison, NoComparison
from eval_pipeline.reports.status import build_verdict_event, build_verdict_status
from eval_pipeline.reports.test_sets.sets import format_set_saved
from eval_pipeline.resources.workspace import SINGLE_PROCESS_TAGS, WorkspaceResource
from eval_pipeline.store import events
from eval_pipeline.store.events import AlertEvent
from eval_pipeline.store.runs.call_options import (
    CALL_OPTION_SPECS,
    GATE_OPTION_SPECS,
    RUN_OPTION_SPECS,
    OptionSpec,
    select_options,
)
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.reading import ReadOptions

# A gate waits for runs of its own, so the queue must never fill up with gates.
WAITS_TAG = "evalpipe/waits"


def _build_config_class(name: str, *specs: OptionSpec) -> type[dg.Config]:
    fields: dict[str, Any] = {}
    for spec in specs:
        bounds: dict[str, Any] = {}
        if spec.value_type in (int, float):
            bounds = {"ge" if spec.value_type is int else "gt": spec.minimum, "le": spec.upper_bound}
        annotation = spec.value_type | None if spec.default is None else spec.value_type
        fields[spec.name] = (annotation, Field(default=spec.default, description=spec.help, **bounds))
    return create_model(name, __base__=dg.Config, **fields)


# mypy cannot follow a generated base class.
class RunConfig(_build_config_class("RunFields", *CALL_OPTION_SPECS, *RUN_OPTION_SPECS)):  # type: ignore[misc]
    plan: str = Field(description="name, name@N, name@live or a YAML file")
    set: str = Field(description="name, name@N or a file")

    def build_run_options(self) -> RunOptions:
        return build_run_options(self.model_dump())


@dg.op(name="queue_run", out=dg.Out(dg.Nothing))
def queue_run(context: dg.OpExecutionContext, evalpipe: WorkspaceResource, config: RunConfig) -> None:
    with open_job_workspace(context, evalpipe, f"Running {config.plan} on {config.set}") as workspace:
        launcher = QueueLauncher(workspace, waits_for_run=False)
        summary = lifecycle.run_plan(
            workspace, launcher, config.plan, config.set, ReadOptions(), config.build_run_options()
        )
    context.instance.add_run_tags(context.run.run_id, {RUN_TAG: summary.run})
    context.add_output_metadata({"run": summary.run})


class GateConfig(RunConfig, _build_config_class("GateFields", *GATE_OPTION_SPECS)):  # type: ignore[misc]
    publish: bool = Field(default=False, description="Make the version live if the gate allows")


@dg.op(name="gate_version", out=dg.Out(dg.Nothing))
def gate_version(context: dg.OpExecutionContext, evalpipe: WorkspaceResource, config: GateConfig) -> None:
    with open_job_workspace(context, evalpipe, f"Gating {config.plan} on {config.set}") as workspace:
        result = workflow.gate_plan(
            workspace,
            QueueLauncher(workspace, waits_for_run=True),
            config.plan,
            config.set,
            ReadOptions(),
            config.build_run_options(),
            **select_options(GATE_OPTION_SPECS, config.model_dump()),
        )
        if isinstance(result, NoComparison):
            raise NoEvidenceError(result.headline)
        context.instance.add_run_tags(context.run.run_id, {BASELINE_TAG: result.a, RUN_TAG: result.b})
        verdict = build_verdict_event(result.run_b.plan, build_verdict_status(result))
        events.record_event(workspace.store, verdict)
        failure_message = None if result.passes else verdict.text
        if config.publish and result.passes:
            failure_message = _publish_candidate(workspace, result)
    metadata: dict[str, Any] = {
        "gate": result.gate,
        "comparison": dg.MetadataValue.md(render_markdown(build_comparison_blocks(result))),
    }
    if failure_message:
        raise dg.Failure(failure_message, metadata, allow_retries=False)
    context.add_output_metadata(metadata)


def _publish_candidate(workspace: Workspace, comparison: Comparison) -> str | None:
    """Publish the candidate of `comparison`. Return the reason if other evidence blocks that."""
    result = publication.publish_version(workspace, f"{comparison.run_b.plan}@{comparison.run_b.version}")
    if result.live == result.version:
        return None
    text = " ".join([f"{result.plan}@{result.version} was not published.", *result.sentences])
    event = AlertEvent(
        key=text, kind="not_published", text=text, plan=result.plan, runs=(comparison.a, comparison.b)
    )
    events.record_event(workspace.store, event)
    return text


class ImportConfig(dg.Config):
    set: str = Field(description="The set's name")
    file: str
    reference: str | None = Field(default=None, description="The column that names each case")
    expected: dict[str, str] = Field(default={}, description="Check to the column that holds its labels")
    encoding: str = "utf-8"
    replace: bool = Field(default=False, description="Also drop the cases that the file lacks")


@dg.op(name="import_file", out=dg.Out(dg.Nothing))
def import_file(context: dg.OpExecutionContext, evalpipe: WorkspaceResource, config: ImportConfig) -> None:
    with open_job_workspace(context, evalpipe, f"Importing {config.file}") as workspace:
        options = ReadOptions(config.reference, config.expected, encoding=config.encoding)
        saved = sets.import_set(
            workspace, config.set, Path(config.file), options, MergeRule(replace=config.replace)
        )
    context.instance.add_run_tags(context.run.run_id, {REVISION_TAG: f"{saved.set}@{saved.revision}"})
    context.add_output_metadata({"result": format_set_saved(saved)})


@dg.job(name="evalpipe_start", executor_def=dg.in_process_executor, tags=SINGLE_PROCESS_TAGS)
def evalpipe_start() -> None:
    """Makes a run of a plan on a set, and queues it."""
    queue_run()


@dg.job(
    name="evalpipe_gate", executor_def=dg.in_process_executor, tags={**SINGLE_PROCESS_TAGS, WAITS_TAG: "true"}
)
def evalpipe_gate() -> None:
    """Queues whichever of two runs is missing, waits, and compares. It fails when the gate does not pass."""
    gate_version()


@dg.job(name="evalpipe_import", executor_def=dg.in_process_executor, tags=SINGLE_PROCESS_TAGS)
def evalpipe_import() -> None:
    """Imports a file as a set's next revision."""
    import_file()
