"""Validation of a judge against human marks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from eval_pipeline.analysis.diagnostics.judge_checks import JudgeAssessment, assess_judge
from eval_pipeline.analysis.diagnostics.judged_rows import JudgedRows, SampledRow
from eval_pipeline.analysis.queries.run_rows import TypedRows
from eval_pipeline.errors import InputError, NoEvidenceError, format_suggestion
from eval_pipeline.operations.diagnostics.diagnoses import get_unbiased_run
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.questions import YES, YES_NO_SPELLINGS, normalize_label
from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.reports.diagnostics.judges import MarkImportResult
from eval_pipeline.reports.formats.formatting import format_count
from eval_pipeline.statistics.agreement import DEFAULT_MARK_SAMPLE_SIZE
from eval_pipeline.store import files
from eval_pipeline.store.runs import marks
from eval_pipeline.store.runs.marks import HumanMark, MarkValue
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import compute_case_id
from eval_pipeline.test_sets.formats.rows import read_rows
from eval_pipeline.test_sets.formats.table import quote_value

_MARKS: dict[str, MarkValue] = {"pass": "pass", "fail": "fail", "skip": "skip"}
_MARK_SPELLINGS = _MARKS | {
    text: _MARKS["pass" if answer == YES else "fail"] for text, answer in YES_NO_SPELLINGS.items()
}
_LEADING_COLUMNS = {"reference": "VARCHAR", "mark": "VARCHAR"}
_TRAILING_COLUMNS = {"context": "JSON", "conversation": "JSON", "tool_calls": "JSON", "label": "VARCHAR"}
_TRAILING_COLUMNS |= {"output": "VARCHAR", "rubric": "VARCHAR", "check": "VARCHAR", "repeat": "BIGINT"}
_TRAILING_COLUMNS |= {"fingerprint": "VARCHAR"}


class _ProvidedMark(NamedTuple):
    # The source location, used as the prefix of error messages.
    location: str
    id: int
    repeat: int
    mark: MarkValue
    fingerprint: str | None


def _resolve_judged_metric(
    workspace: Workspace, run: str, check: str | None
) -> tuple[RunContext, MetricDefinition]:
    run_context = workspace.get_run_context(get_unbiased_run(workspace, run))
    judged = {name.lower(): name for name in run_context.version.plan.judged}
    if not judged:
        raise InputError(
            f"{run_context.run.id} has no metric that asks a judge, so there is no judge to check."
        )
    if check is None and len(judged) > 1:
        raise InputError(
            f"{run_context.run.id} has several judged metrics. Add --check with one of: {', '.join(judged)}."
        )
    name = next(iter(judged)) if check is None else check.strip().lower()
    if name not in judged:
        raise InputError(
            f"{run_context.run.id} has no judged metric {check!r}. "
            f"{format_suggestion(name, judged, 'judged metrics')}"
        )
    return run_context, run_context.version.metrics[judged[name]]


@contextmanager
def _open_judged_rows(
    workspace: Workspace, run_context: RunContext, metric: MetricDefinition
) -> Iterator[JudgedRows]:
    with workspace.store.open_database() as db:
        rows = JudgedRows(workspace.store, db, run_context, metric)
        if not rows.count_verdicts()[1]:
            raise NoEvidenceError(
                f"The judge of {metric.check} has scored no listed row of {run_context.run.id}. "
                f"`evalpipe show {run_context.run.id}` says why."
            )
        yield rows


def find_unmarked_row(workspace: Workspace, run: str, check: str | None = None) -> SampledRow | None:
    with _open_judged_rows(workspace, *_resolve_judged_metric(workspace, run, check)) as rows:
        return next(iter(list(rows.iter_unmarked_rows(1))), None)


def draw_sample(
    workspace: Workspace, run: str, check: str | None = None, size: int = DEFAULT_MARK_SAMPLE_SIZE
) -> TypedRows:
    """Return the next `size` unmarked rows in random order, with an empty `mark` column and no verdicts."""
    if size < 1:
        raise InputError(f"The sample's size is {size}. Give 1 or more.")
    run_context, metric = _resolve_judged_metric(workspace, run, check)
    with _open_judged_rows(workspace, run_context, metric) as rows:
        sample = list(rows.iter_unmarked_rows(size))
    if not sample:
        workspace.notify("Every listed row has a mark.")
    fields = {
        f"field.{name}" if name in _LEADING_COLUMNS | _TRAILING_COLUMNS else name: name
        for name in run_context.revision.layout.fields
    }
    trailing_columns = {
        name: column_type
        for name, column_type in _TRAILING_COLUMNS.items()
        if name == "output" or any(getattr(row, name) for row in sample)
    }
    lines = [
        [
            row.reference,
            None,
            *(row.fields.get(name, "") for name in fields.values()),
            *(getattr(row, name) or None for name in trailing_columns),
        ]
        for row in sample
    ]
    return TypedRows(_LEADING_COLUMNS | dict.fromkeys(fields, "VARCHAR") | trailing_columns, lines)


def mark_row(
    workspace: Workspace,
    run: str,
    check: str | None,
    reference: str,
    mark: str,
    *,
    repeat: int = 1,
    fingerprint: str | None = None,
) -> MarkImportResult:
    run_context, metric = _resolve_judged_metric(workspace, run, check)
    location = "That row"
    provided_mark = _ProvidedMark(
        location, compute_case_id(reference.strip()), repeat, _parse_mark(mark, location, metric), fingerprint
    )
    return _save_marks(workspace, run_context, metric, [provided_mark])


def import_marks(workspace: Workspace, run: str, path: Path, check: str | None = None) -> MarkImportResult:
    """Import the columns `reference` and `mark`, and the optional `check`, `repeat` and `fingerprint`."""
    rows = [(f"{path}, row {number}", row) for number, row in read_rows(path) if _get_cell_text(row, "mark")]
    if not rows:
        raise InputError(f"{path} holds no marks. Put pass, fail or skip in a column named 'mark'.")
    run_context, metric = _resolve_judged_metric(
        workspace, run, check or _get_cell_text(rows[0][1], "check") or None
    )
    provided_marks: dict[tuple[int, int], _ProvidedMark] = {}
    for location, row in rows:
        reference, repeat = (
            _get_cell_text(row, "reference") or _get_cell_text(row, "id"),
            _get_cell_text(row, "repeat"),
        )
        if not reference:
            raise InputError(f"{location}: there is no 'reference'. Give each mark its case's.")
        if _get_cell_text(row, "check").lower() not in ("", metric.check.lower()):
            raise InputError(
                f"{location}: the row is not of {metric.check}. Give each check a file of its own."
            )
        repeat = repeat or "1" * (run_context.run.repeats == 1)
        if not (repeat.isdecimal() and len(repeat) < 9 and 1 <= int(repeat) <= run_context.run.repeats):
            raise InputError(
                f"{location}: 'repeat' is {quote_value(repeat)}. "
                f"Give a number from 1 to {run_context.run.repeats}."
            )
        mark = _parse_mark(_get_cell_text(row, "mark"), location, metric)
        provided_mark = _ProvidedMark(
            location, compute_case_id(reference), int(repeat), mark, _get_cell_text(row, "fingerprint")
        )
        if (
            first := provided_marks.setdefault((provided_mark.id, provided_mark.repeat), provided_mark)
        ).mark != mark:
            raise InputError(f"{location}: {first.location} marks the same row otherwise. Keep one.")
    return _save_marks(workspace, run_context, metric, list(provided_marks.values()))


def _get_cell_text(row: dict[str, Any], name: str) -> str:
    return "" if row.get(name) is None else str(row[name]).strip()


def _parse_mark(text: str, location: str, metric: MetricDefinition) -> MarkValue:
    # Where the rubric describes a fault, "yes" could mean either.
    if normalize_label(text) not in (_MARKS if metric.spec.passes_below else _MARK_SPELLINGS):
        raise InputError(f"{location}: {quote_value(text)} is not a mark. Use pass, fail or skip.")
    return _MARK_SPELLINGS[normalize_label(text)]


def _save_marks(
    workspace: Workspace,
    run_context: RunContext,
    metric: MetricDefinition,
    provided_marks: Sequence[_ProvidedMark],
) -> MarkImportResult:
    with _open_judged_rows(workspace, run_context, metric) as rows:
        fingerprints = rows.get_fingerprints([entry.id for entry in provided_marks])
    # Missing and held-out cases are treated alike, so that no held-out reference is disclosed.
    usable = [entry for entry in provided_marks if (entry.id, entry.repeat) in fingerprints]
    if not usable:
        raise InputError(
            f"No mark names a listed row that the judge scored in {run_context.run.id}. "
            f"`evalpipe judge sample {run_context.run.id}` draws rows to mark."
        )
    author, timestamp, new_marks = files.get_author(), files.get_timestamp(), []
    # A mark that only another run holds is saved again, or it would be deleted with that run.
    run_mark_keys = {
        (mark.id, mark.repeat) for mark in marks.read_marks(workspace.store, run_context.run, metric.key)
    }
    for entry in usable:
        fingerprint, current_mark = fingerprints[entry.id, entry.repeat]
        if entry.fingerprint and entry.fingerprint != fingerprint:
            raise InputError(
                f"{entry.location} was drawn with another output, text or label "
                f"than {run_context.run.id} has now. "
                "Mark the run that it was drawn from, or leave the row out."
            )
        if entry.mark != current_mark or (entry.id, entry.repeat) not in run_mark_keys:
            new_marks.append(HumanMark(entry.id, entry.repeat, fingerprint, entry.mark, author, timestamp))
    if new_marks:
        marks.record_marks(workspace.store, run_context.run, metric.key, new_marks)
    if skipped_count := len(provided_marks) - len(usable):
        workspace.notify(
            f"Left out {format_count(skipped_count, 'mark')} of rows "
            "that are held out, unknown or not scored."
        )
    return MarkImportResult(
        run_context.run.id, metric.check, len(new_marks), len(usable) - len(new_marks), skipped_count
    )


def check_judge(workspace: Workspace, run: str, check: str | None = None) -> JudgeAssessment:
    run_context, metric = _resolve_judged_metric(workspace, run, check)
    with workspace.store.open_database() as db:
        return assess_judge(workspace.store, db, run_context, metric)
