"""Routes to view, add and edit a set's visible cases, and to fix a label from any page."""

from typing import Any

import msgspec
from starlette.responses import Response

from eval_pipeline.analysis.queries.case_pages import CASE_FILTERS
from eval_pipeline.errors import InputError
from eval_pipeline.operations.diagnostics import pages
from eval_pipeline.operations.test_sets import case_edits
from eval_pipeline.reports.test_sets.sets import SetSaveResult, format_set_saved
from eval_pipeline.store.test_sets.revisions import Revision
from eval_pipeline.test_sets.cases import ANY_CHECK, Case, Context
from eval_pipeline.web.label_forms import build_set_label_fields
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes.sets import get_requested_revision
from eval_pipeline.web.routing import build_get_route, build_post_route


def _get_form_cells(revision: Revision, case: Case) -> dict[str, str]:
    """Return the form text of each non-label cell of `case`."""
    layout, context = revision.layout, case.context or ""
    metadata_cells = {
        "context": context if isinstance(context, str) else msgspec.json.encode(context).decode(),
        "group": case.group or "",
        "cluster": case.cluster or "",
        "tags": "\n".join(case.tags or ()),
    }
    fields = {name: case.fields.get(name, "") for name in layout.fields}
    return fields | {name: text for name, text in metadata_cells.items() if getattr(layout, name)}


def _parse_context(text: str) -> Context:
    try:
        return msgspec.json.decode(text, type=list[str])
    except ValueError, RecursionError:
        return text


def _parse_case(cells: dict[str, str], reference: str = "") -> Case:
    context, group, cluster, tags = (
        cells.pop(name, None) for name in ("context", "group", "cluster", "tags")
    )
    return Case(
        reference=reference,
        fields=cells,
        context=context and _parse_context(context),
        group=group and group.strip(),
        cluster=cluster and cluster.strip(),
        tags=None if tags is None else [tag.strip() for tag in tags.splitlines() if tag.strip()],
    )


def _build_form_values(request_context: RequestContext, revision: Revision, case: Case) -> dict[str, Any]:
    labels = build_set_label_fields(request_context.workspace, case, revision.layout.checks or [ANY_CHECK])
    return {"revision": revision, "case": case, "cells": _get_form_cells(revision, case), "labels": labels}


def show_cases(request_context: RequestContext) -> Response:
    workspace, revision, case_filter = (
        request_context.workspace,
        get_requested_revision(request_context),
        request_context.get_choice("show", CASE_FILTERS),
    )
    page = None
    if not request_context.is_panel_request:
        page = pages.get_case_page(
            workspace,
            revision,
            case_filter,
            request_context.text("q").strip(),
            request_context.get_int("page"),
        )
    selected_case = (
        pages.find_case(workspace, revision, request_context.text("case"))
        if request_context.text("case")
        else None
    )
    if page and page.items and not selected_case and case_filter == "unconfirmed":
        selected_case = page.items[0]
    values = (
        _build_form_values(request_context, revision, selected_case.case)
        if selected_case
        else {"revision": revision}
    )
    return request_context.render_page(
        "set_cases" if page else "case_panel", page=page, show=case_filter, opened=selected_case, **values
    )


def show_new_case_form(request_context: RequestContext) -> Response:
    return request_context.render_page(
        "case_new",
        **_build_form_values(
            request_context, get_requested_revision(request_context), Case(reference="", fields={})
        ),
    )


def _get_submitted_values(request_context: RequestContext, prefix: str, names: list[str]) -> dict[str, str]:
    return {
        name: request_context.text(f"{prefix}.{name}")
        for name in names
        if request_context.get_texts(f"{prefix}.{name}")
    }


def handle_add_case(request_context: RequestContext) -> Response:
    revision = get_requested_revision(request_context)
    case = _parse_case(
        _get_submitted_values(
            request_context, "cell", list(_get_form_cells(revision, Case(reference="", fields={})))
        ),
        request_context.text("reference"),
    )
    labels = _get_submitted_values(request_context, "label", [*revision.layout.checks, ANY_CHECK])
    case.labels = {key: value.strip() for key, value in labels.items() if value.strip()}
    previous_holdout_count = revision.held_out
    save_result = case_edits.add_case(request_context.workspace, revision.set, case)
    holdout_note = " Held-out cases are not listed, and this one may be among them." * (
        save_result.held_out > previous_holdout_count
    )
    request_context.add_notice(format_set_saved(save_result) + holdout_note, "good")
    return request_context.redirect(f"/sets/{revision.set}/cases")


def _normalize_form_text(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")


def handle_edit_case(request_context: RequestContext) -> Response:
    """Save only the fields that the user changed, so that concurrent edits are not overwritten."""
    revision, keys = get_requested_revision(request_context), request_context.get_texts("key")
    stored_case = pages.find_case(request_context.workspace, revision, request_context.text("case")).case
    stored_cells = _get_form_cells(revision, stored_case)
    cells = {
        name: text
        for name, text in _get_submitted_values(request_context, "cell", list(stored_cells)).items()
        if text != _normalize_form_text(stored_cells[name])
    }
    displayed_labels = _get_submitted_values(request_context, "seen", keys)
    for key, value in displayed_labels.items():
        # Forms normalize line breaks, which must not count as a concurrent edit.
        if value == _normalize_form_text(stored_case.labels.get(key, "")):
            displayed_labels[key] = stored_case.labels.get(key, "")
    labels = {
        key: value
        for key, value in _get_submitted_values(request_context, "label", keys).items()
        if value.strip() != _normalize_form_text(displayed_labels.get(key, ""))
        or key in request_context.get_texts("confirm")
    }
    try:
        save_result = case_edits.edit_case(
            request_context.workspace,
            revision.set,
            request_context.text("case"),
            request_context.text("content"),
            labels,
            displayed_labels,
            _parse_case(cells) if cells else None,
        )
    except InputError as error:
        if cells:
            raise  # Do not redirect, so that the user's input is preserved.
        request_context.add_notice(str(error), "warning")
    else:
        notify_case_saved(request_context, stored_case.reference, save_result)
    return request_context.redirect_back(f"/sets/{revision.set}/cases")


def notify_case_saved(
    request_context: RequestContext, reference: str, save_result: SetSaveResult | None
) -> None:
    if save_result and save_result.new_revision:
        request_context.add_notice(
            f"Saved {reference} in revision {save_result.revision} of {save_result.set}.", "good"
        )
    else:
        request_context.add_notice("Nothing changed.")


ROUTES = [
    build_get_route("/sets/{set}/cases", show_cases),
    build_get_route("/sets/{set}/cases/new", show_new_case_form, admin=True),
    build_post_route("/sets/{set}/cases", handle_add_case),
    build_post_route("/sets/{set}/cases/{case}", handle_edit_case),
]
