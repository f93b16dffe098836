"""The page that compares two runs and lists the cases whose result changed."""

from collections import Counter
from typing import Any, get_args

import msgspec
from starlette.responses import Response

from eval_pipeline.analysis.gate.moved_cases import TransitionKind
from eval_pipeline.operations.diagnostics import diagnoses, pages
from eval_pipeline.operations.gate import run_comparison
from eval_pipeline.plans.questions import YesNoQuestion
from eval_pipeline.reports.diagnostics.slices import build_slices_blocks
from eval_pipeline.reports.formats.blocks import LinkCell, TableBlock, get_cell_text
from eval_pipeline.reports.gate import comparisons as parts
from eval_pipeline.reports.gate.comparison_details import build_comparison_detail_blocks
from eval_pipeline.reports.gate.findings import Comparison, format_detectable_drop, format_gate_reason
from eval_pipeline.settings import MAX_CONFIDENCE_LEVEL, MIN_CONFIDENCE_LEVEL
from eval_pipeline.statistics.paired import Verdict
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import comparisons, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.web.label_forms import build_check_label_field
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes.runs import build_cutoff_values

_VIEWS = ("cases", "details", "slices", "cutoff")
_VERDICTS_BY_PRIORITY = (
    Verdict.WORSE,
    Verdict.LEANING_WORSE,
    Verdict.BETTER,
    Verdict.LEANING_BETTER,
    Verdict.CANT_TELL,
)


def build_run_picker_values(request_context: RequestContext, candidate: Run) -> dict[str, Any]:
    store = request_context.workspace.store
    all_runs = records.read_all_runs(store)
    live_versions = {plan: versions.find_live_number(store, plan) for plan in {run.plan for run in all_runs}}
    return {"b": candidate, "every": all_runs, "live": live_versions}


def _build_case_panel_values(
    request_context: RequestContext, compared_check: pages.ComparedCheck, case_id: str, repeat: int
) -> dict[str, Any]:
    pair = pages.find_pair(request_context.workspace, compared_check, case_id, repeat) if case_id else None
    check = compared_check.check.candidate.check
    label = build_check_label_field(pair[1].case, compared_check.b.version.plan, check) if pair else None
    return {
        "pair": pair,
        "label": label,
        "compared": compared_check,
        "check": check,
        "case_id": case_id,
        "repeat": repeat,
    }


def _build_moved_cases_values(
    request_context: RequestContext, baseline: Run, candidate: Run, check: str
) -> dict[str, Any]:
    compared_check = pages.get_compared_check(request_context.workspace, baseline, candidate, check)
    transition = request_context.get_choice("moved", get_args(TransitionKind))
    page = pages.get_moved_page(
        request_context.workspace, compared_check, transition, request_context.get_int("page")
    )
    case_id, repeat = request_context.text("case"), request_context.get_int("repeat")
    if not case_id and page.items:
        case_id, repeat = page.items[0].case_id, page.items[0].repeat
    return {
        "page": page,
        "moved": transition,
        **_build_case_panel_values(request_context, compared_check, case_id, repeat),
    }


def _build_linked_checks_table(comparison: Comparison) -> TableBlock:
    table = parts.build_changes_table(comparison)
    rows = [[LinkCell(get_cell_text(title), kind="check"), *cells] for title, *cells in table.rows]
    return msgspec.structs.replace(table, rows=rows)


def render_comparison_page(request_context: RequestContext, baseline: Run, candidate: Run) -> Response:
    workspace, view = request_context.workspace, request_context.get_choice("view", _VIEWS)
    if request_context.is_panel_request:
        compared_check = pages.get_compared_check(
            workspace, baseline, candidate, request_context.text("check")
        )
        return request_context.render_page(
            "pair_panel",
            **_build_case_panel_values(
                request_context,
                compared_check,
                request_context.text("case"),
                request_context.get_int("repeat"),
            ),
        )
    comparison = run_comparison.compute_comparison(
        workspace, baseline, candidate, edge=request_context.get_float("edge"), own_rates=view == "details"
    )
    is_biased_sample = comparison.run_a.skewed or comparison.run_b.skewed
    shared_checks = {
        check: result
        for check, result in comparison.checks.items()
        if not (result.not_asked_in or is_biased_sample)
    }
    questions = workspace.get_run_context(candidate).version.plan.questions
    yes_no_checks = [check for check in shared_checks if isinstance(questions.get(check), YesNoQuestion)]
    selectable_checks = yes_no_checks if view == "cutoff" else list(shared_checks)
    check = request_context.text("check")
    if check not in selectable_checks:
        check = min(
            selectable_checks,
            key=lambda check: _VERDICTS_BY_PRIORITY.index(shared_checks[check].verdict),
            default="",
        )
    values: dict[str, Any] = {"check": check}
    if view == "details" and not is_biased_sample:
        values["details"] = [
            parts.build_holdout_changes_table(comparison),
            *build_comparison_detail_blocks(comparison),
        ]
    elif check and view == "slices":
        values["details"] = build_slices_blocks(
            diagnoses.find_slices(workspace, candidate.id, check=check, against=baseline.id)
        )
    elif check and view == "cutoff":
        values["cutoff"] = build_cutoff_values(request_context, workspace.get_run_context(candidate), check)
    elif check:
        values |= _build_moved_cases_values(request_context, baseline, candidate, check)
    title_counts = Counter(result.title for result in comparison.checks.values())
    return request_context.render_page(
        "compare",
        comparison=comparison,
        a=baseline,
        view=view,
        skewed=is_biased_sample,
        choices=[(name, shared_checks[name].title) for name in selectable_checks],
        yes_no=yes_no_checks,
        table=_build_linked_checks_table(comparison),
        links={
            result.title: _build_view_url(request_context, check=name)
            for name, result in shared_checks.items()
            if title_counts[result.title] == 1
        },
        standing=parts.format_check_change(comparison, shared_checks[check]) if check else "",
        notes=[
            (result.title, note)
            for result in shared_checks.values()
            if (note := " ".join(parts.list_check_notes(result)))
        ],
        gate=f"{format_gate_reason(comparison)} "
        f"{format_detectable_drop(comparison) if comparison.passes else ''}",
        recorded=comparisons.find_pair(workspace.store, baseline.id, candidate.id) is not None,
        unscored=any(result.redefined and result.missing_a for result in shared_checks.values()),
        edges=(
            MIN_CONFIDENCE_LEVEL,
            MAX_CONFIDENCE_LEVEL,
            workspace.settings.get_confidence_level(candidate.plan),
        ),
        **build_run_picker_values(request_context, candidate) | values,
    )


def _build_view_url(request_context: RequestContext, **overrides: str) -> str:
    return (
        request_context.here(**{"case": None, "repeat": None, "page": None, "view": None} | overrides)
        + "#views"
    )
