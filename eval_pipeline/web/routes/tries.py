"""Routes to try a version on a text or a file, and to add the cases to a set."""

from starlette.responses import Response

from eval_pipeline.errors import InputError
from eval_pipeline.operations import trial_cases
from eval_pipeline.operations.test_sets import sets
from eval_pipeline.operations.trial_cases import TrialResult
from eval_pipeline.reports.test_sets.sets import format_set_saved
from eval_pipeline.test_sets.cases import Case
from eval_pipeline.web.label_forms import LabelField, build_check_label_field
from eval_pipeline.web.request_context import RequestContext, build_url
from eval_pipeline.web.routes.plans import get_default_version, list_version_choices
from eval_pipeline.web.routing import build_get_route, build_post_route


def _get_trial(request_context: RequestContext) -> TrialResult:
    if trial := request_context.site.trials.get(request_context.text("trial")):
        return trial
    raise InputError("These answers are no longer kept. Try the text again.")


def _build_label_fields(trial: TrialResult, case: Case) -> dict[str, LabelField]:
    """Return label fields by check. A label that several metrics share appears once."""
    plan = trial.version.plan
    labels: dict[str, LabelField] = {}
    for check in plan.checks:
        if (label := build_check_label_field(case, plan, check)) and label.key not in {
            other.key for other in labels.values()
        }:
            labels[check] = label
    return labels


def show_trial_form(request_context: RequestContext) -> Response:
    workspace, choices = request_context.workspace, list_version_choices(request_context.workspace)
    trial = _get_trial(request_context) if request_context.text("trial") else None
    version = trial.version if trial else None
    if choices and not version:
        version = workspace.get_version(
            request_context.text("version") or get_default_version(workspace, choices)
        )
    return request_context.render_page(
        "try",
        choices=choices,
        version=version,
        names=trial_cases.list_input_names(workspace, version) if version else [],
        most=trial_cases.MAX_REVIEW_CASES,
        trial=trial,
        labels=[_build_label_fields(trial, case) for case in trial.cases] if trial else [],
        sets=sets.list_sets(workspace),
    )


def handle_run_trial(request_context: RequestContext) -> Response:
    workspace = request_context.workspace
    version, upload_key = (
        workspace.get_version(request_context.text("version")),
        request_context.save_upload(),
    )
    if upload_key and (path := request_context.site.uploads.get(upload_key)):
        trial = trial_cases.try_file(workspace, version, path)
        request_context.site.uploads.pop(upload_key)
    else:
        trial = trial_cases.try_text(
            workspace,
            version,
            {name: request_context.text(f"cell.{name}") for name in request_context.get_texts("name")},
        )
    return request_context.redirect(f"/try/{request_context.site.trials.add(trial)}")


def handle_add_trial_cases(request_context: RequestContext) -> Response:
    trial, selected_indexes = _get_trial(request_context), set(request_context.get_texts("add"))
    labels_by_index = {
        index: {
            label.key: request_context.text(f"label.{index}.{label.key}", label.value).strip()
            for label in _build_label_fields(trial, case).values()
        }
        for index, case in enumerate(trial.cases)
        if str(index) in selected_indexes
    }
    save_result = trial_cases.add_tried_cases(
        request_context.workspace,
        trial,
        request_context.text("set").strip(),
        labels_by_index,
        confirm=bool(request_context.text("confirm")),
    )
    request_context.add_notice(format_set_saved(save_result), "good")
    return request_context.redirect(
        build_url(
            f"/sets/{save_result.set}/cases", show=None if request_context.text("confirm") else "unconfirmed"
        )
    )


ROUTES = [
    build_get_route("/try", show_trial_form, admin=True),
    build_post_route("/try", handle_run_trial),
    build_get_route("/try/{trial}", show_trial_form, admin=True),
    build_post_route("/try/{trial}", handle_add_trial_cases),
]
