"""Routes for a plan's versions and trend, and for publishing a version."""

from starlette.responses import Response

from eval_pipeline.operations import plans
from eval_pipeline.operations.diagnostics import trends
from eval_pipeline.operations.gate import publication
from eval_pipeline.operations.gate.evidence import has_been_live
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.diagnostics.trends import build_trend_blocks
from eval_pipeline.reports.plans import (
    build_plan_blocks,
    build_plan_diff_blocks,
    build_publish_history_blocks,
)
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import records
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routing import build_get_route, build_post_route


def list_version_choices(workspace: Workspace) -> dict[str, str]:
    """Map each version reference to its menu label, newest first within each plan."""
    return {
        f"{info.plan}@{number}": f"{info.plan}@{number}{' (live)' * (number == info.live)}"
        for info in plans.list_plans(workspace)
        for number in reversed(versions.list_version_numbers(workspace.store, info.plan))
    }


def get_default_version(workspace: Workspace, choices: dict[str, str], test_set: str | None = None) -> str:
    """Return the most recently run plan (on `test_set`, if set), or else the first of `choices`."""
    recent_plans = (run.plan for run in records.read_all_runs(workspace.store) if test_set in (None, run.set))
    return next(recent_plans, None) or next(iter(choices))


def show_plan_page(request_context: RequestContext) -> Response:
    workspace = request_context.workspace
    version = workspace.get_version(request_context.text("plan"))
    details = plans.show_plan(workspace, str(version))
    baseline_number = details.live if details.live not in (None, version.number) else version.number - 1
    return request_context.render_page(
        "plan",
        details=details,
        content=build_plan_blocks(details)[1:],
        other=baseline_number,
        changes=build_plan_diff_blocks(
            plans.diff_plans(workspace, f"{details.plan}@{baseline_number}", str(version))
        )
        if baseline_number
        else [],
        trend=build_trend_blocks(trends.compute_trend(workspace, details.plan)),
        history=build_publish_history_blocks(plans.list_publish_history(workspace, details.plan)),
        sets=revisions.list_set_names(workspace.store),
    )


def show_publish_form(request_context: RequestContext) -> Response:
    workspace = request_context.workspace
    candidate = workspace.get_version(request_context.text("plan"))
    live_version = workspace.get_live_version(candidate.plan.name)
    needs_evidence = live_version and not has_been_live(workspace, candidate)
    assessment = (
        publication.assess_candidate(workspace, live_version, candidate)
        if live_version and needs_evidence
        else None
    )
    return request_context.render_page(
        "publish", candidate=candidate, live=live_version, assessment=assessment
    )


def handle_publish(request_context: RequestContext) -> Response:
    candidate = request_context.workspace.get_version(request_context.text("plan"))
    result = publication.publish_version(
        request_context.workspace,
        str(candidate),
        first=bool(request_context.text("first")),
        force=bool(request_context.text("force")),
        reason=request_context.text("reason"),
    )
    request_context.add_notice(result.headline, "good" if result.published else "warning")
    return request_context.redirect(f"/plans/{candidate}{'' if result.published else '/publish'}")


ROUTES = [
    build_get_route("/plans/{plan}", show_plan_page),
    build_get_route("/plans/{plan}/publish", show_publish_form),
    build_post_route("/plans/{plan}/publish", handle_publish),
]
