"""Previews of an import or a run."""

from pathlib import Path

import msgspec

from eval_pipeline.analysis.runs.call_estimate import estimate_call_count
from eval_pipeline.analysis.test_sets.set_contents import format_label_column, has_held_out_case
from eval_pipeline.errors import InputError
from eval_pipeline.names import is_safe_name
from eval_pipeline.operations.runs import preflight
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.runs.summary import format_call_counts
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.case_rows import encode_case_row
from eval_pipeline.store.test_sets.revisions import Revision
from eval_pipeline.test_sets.cases import Case
from eval_pipeline.test_sets.columns import ColumnMapping, map_columns
from eval_pipeline.test_sets.formats.rows import open_table
from eval_pipeline.test_sets.formats.table import SourceFile
from eval_pipeline.test_sets.reading import ReadOptions, read_cases

_SAMPLE_SIZE = 6
# A preview stops reading here; the import checks the rest.
MAX_PREVIEW_CASES = 20_000


class FilePreview(msgspec.Struct):
    # Each column, with what it is read as.
    columns: dict[str, str] = {}
    cases: int = 0
    # Only cases that will not be held out.
    sample: list[Case] = []
    notes: list[str] = []
    problem: str | None = None


def preview_file(workspace: Workspace, name: str, path: Path, options: ReadOptions) -> FilePreview:
    preview = FilePreview()
    source = SourceFile(path, options.encoding, lambda _: None, options.columns)
    try:
        with open_table(source) as table:
            preview.columns = dict.fromkeys(table.names, "")
            if table.names:
                mapping = map_columns(table, options.reference, options.expected, source)
                preview.columns = {column: _describe_column_role(mapping, column) for column in table.names}
        for case in read_cases(path, options, preview.notes.append):
            preview.cases += 1
            if len(preview.sample) < _SAMPLE_SIZE and not encode_case_row(case, 0).held_out:
                preview.sample.append(case)
            if preview.cases == MAX_PREVIEW_CASES:
                break
    except InputError as error:
        preview.problem = str(error)
    store = workspace.store
    if is_safe_name(name) and (revision := revisions.find_latest_revision(store, name)):
        with store.open_database() as db:
            preview.sample = [
                case
                for case in preview.sample
                if not has_held_out_case(store, db, revision, [case.reference])
            ]
    return preview


def _describe_column_role(mapping: ColumnMapping, column: str) -> str:
    descriptions = dict.fromkeys(mapping.fields, "Field") | dict.fromkeys(mapping.promptfoo, "promptfoo's")
    descriptions |= {name: role.capitalize() for role, name in mapping.metadata.items()}
    descriptions |= {name: f"Label ({format_label_column(check)})" for check, name in mapping.labels.items()}
    descriptions |= {mapping.expected or "": "Label", mapping.reference or "": "Reference"}
    return descriptions.get(column, "Left out")


class RunPreview(msgspec.Struct):
    # Such as "200 calls to my-model".
    calls: str
    notes: list[str]


def preview_run(workspace: Workspace, version: Version, revision: Revision, repeats: int) -> RunPreview:
    """Preview a run without importing the plan's code. Raise if `version` and `revision` are incompatible."""
    preflight.require_files(workspace, version)
    notes = preflight.check_compatibility(workspace, version, revision)
    unsaved = records.build_run(
        version, revision, repeats=repeats, reuse=False, concurrency=1, batch_size=None
    )
    run_context = RunContext(unsaved, version, revision, revision)
    with workspace.store.open_database() as db:
        call_count = estimate_call_count(workspace.store, db, version, revision, repeats)
    return RunPreview(format_call_counts(run_context, call_count), notes)
