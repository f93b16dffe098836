"""Read-only, paginated queries of cases and rows. None returns a held-out case."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from eval_pipeline.analysis.gate import moved_cases
from eval_pipeline.analysis.gate.moved_cases import CaseTransition
from eval_pipeline.analysis.gate.pairing import SharedCheck, find_shared_checks
from eval_pipeline.analysis.queries import case_pages, row_details, row_pages
from eval_pipeline.analysis.queries.case_pages import VisibleCase
from eval_pipeline.analysis.queries.pagination import ResultPage
from eval_pipeline.analysis.queries.row_details import RowDetail
from eval_pipeline.analysis.queries.row_pages import RowSummary
from eval_pipeline.analysis.runs.scoring import CheckDefinition, get_checks
from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.gate.run_comparison import get_paired_contexts
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import Revision


def _build_missing_case_error(revision: Revision) -> InputError:
    # Missing and held-out cases get the same error, so that no held-out case is disclosed.
    return InputError(f"{revision} lists no such case.")


def _parse_case_id(revision: Revision, case_id: str) -> int:
    if not re.fullmatch("[0-9a-f]{16}", case_id):
        raise _build_missing_case_error(revision)
    return int(case_id, 16)


def get_case_page(
    workspace: Workspace, revision: Revision, show: str, search: str, page: int
) -> ResultPage[VisibleCase]:
    with workspace.store.open_database() as db:
        return case_pages.query_case_page(workspace.store, db, revision, show, search, page)


def find_case(workspace: Workspace, revision: Revision, case_id: str) -> VisibleCase:
    with workspace.store.open_database() as db:
        cases = case_pages.find_visible_cases(
            workspace.store, db, revision, [_parse_case_id(revision, case_id)]
        )
    if not cases:
        raise _build_missing_case_error(revision)
    return cases[0]


def get_row_page(
    workspace: Workspace, run_context: RunContext, check: str | None, show: str, search: str, page: int
) -> ResultPage[RowSummary]:
    """Return a page of rows. With `check`, only that check decides whether a row passes."""
    checks = get_checks(run_context.version)
    if check and check not in checks:
        raise InputError(
            f"{run_context.version} has no check {check!r}. {format_suggestion(check, checks, 'checks')}"
        )
    selected_checks = [checks[check]] if check else list(checks.values())
    with workspace.store.open_database() as db:
        return row_pages.query_row_page(workspace.store, db, run_context, selected_checks, show, search, page)


def find_row(
    workspace: Workspace,
    run_context: RunContext,
    case_id: str,
    repeat: int,
    checks: Sequence[CheckDefinition] = (),
) -> RowDetail:
    case, selected_checks = (
        _parse_case_id(run_context.revision, case_id),
        checks or list(get_checks(run_context.version).values()),
    )
    with workspace.store.open_database() as db:
        row = row_details.find_row_detail(workspace.store, db, run_context, selected_checks, case, repeat)
    if row is None:
        raise _build_missing_case_error(run_context.revision)
    return row


class ComparedCheck(NamedTuple):
    a: RunContext
    b: RunContext
    check: SharedCheck


def get_compared_check(workspace: Workspace, baseline: Run, candidate: Run, check: str) -> ComparedCheck:
    baseline_context, candidate_context = get_paired_contexts(workspace, baseline, candidate)
    shared = find_shared_checks(baseline_context.version, candidate_context.version)
    if check not in shared:
        raise InputError(
            f"The two runs share no check {check!r}. {format_suggestion(check, shared, 'shared checks')}"
        )
    return ComparedCheck(baseline_context, candidate_context, shared[check])


def get_moved_page(
    workspace: Workspace, compared: ComparedCheck, movement: str, page: int
) -> ResultPage[CaseTransition]:
    with workspace.store.open_database() as db:
        return moved_cases.query_transition_page(workspace.store, db, *compared, movement, page)


def find_pair(
    workspace: Workspace, compared: ComparedCheck, case_id: str, repeat: int
) -> tuple[RowDetail, RowDetail]:
    """Return the case's row in each run, scored as in the comparison."""
    return (
        find_row(workspace, compared.a, case_id, repeat, [compared.check.baseline]),
        find_row(workspace, compared.b, case_id, repeat, [compared.check.candidate]),
    )
