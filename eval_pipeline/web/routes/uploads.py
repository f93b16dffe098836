"""Routes to upload a test set file, preview it with a column mapping, and import it."""

import re
from pathlib import Path

from starlette.responses import Response

from eval_pipeline.errors import InputError
from eval_pipeline.operations import previews
from eval_pipeline.operations.test_sets import sets
from eval_pipeline.reports.test_sets.sets import format_set_saved
from eval_pipeline.test_sets.cases import ANY_CHECK
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.reading import ReadOptions
from eval_pipeline.web.request_context import RequestContext, build_url
from eval_pipeline.web.routing import build_get_route, build_post_route


def _get_upload_path(request_context: RequestContext) -> Path:
    if path := request_context.site.uploads.get(request_context.text("upload")):
        return path
    raise InputError("This upload has been imported, or is no longer kept. Upload the file again.")


def _parse_read_options(request_context: RequestContext) -> ReadOptions:
    reference_columns = []
    label_columns: dict[str, str] = {}
    for column in request_context.get_texts("column"):
        role, check = (
            request_context.text(f"role.{column}"),
            request_context.text(f"check.{column}").strip().lower() or ANY_CHECK,
        )
        if role == "reference":
            reference_columns.append(column)
        elif role == "label" and label_columns.setdefault(check, column) != column:
            raise InputError(
                f"{label_columns[check]} and {column} are labels for one check. Name a check for each."
            )
    if len(reference_columns) > 1:
        raise InputError(
            f"{reference_columns[0]} and {reference_columns[1]} are both the reference. Choose one."
        )
    column_names = request_context.text("names").strip()
    return ReadOptions(
        next(iter(reference_columns), None),
        label_columns,
        column_names.split(",") if column_names else None,
        request_context.text("encoding").strip() or "utf-8",
    )


def handle_upload(request_context: RequestContext) -> Response:
    if (upload_key := request_context.save_upload()) is None:
        raise InputError("No file was chosen. Choose one, and upload again.")
    return request_context.redirect(build_url(f"/uploads/{upload_key}", name=request_context.text("name")))


def show_upload_preview(request_context: RequestContext) -> Response:
    path, error_message = _get_upload_path(request_context), None
    name = request_context.text("name").strip() or re.sub(r"[^A-Za-z0-9_-]+", "-", path.stem).strip("-_")[:64]
    try:
        options = _parse_read_options(request_context)
    except InputError as error:
        options, error_message = ReadOptions(), str(error)
    preview = previews.preview_file(request_context.workspace, name, path, options)
    return request_context.render_page(
        "upload",
        file=path.name,
        name=name,
        preview=preview,
        problem=request_context.strip_temp_paths(error_message or preview.problem or ""),
        cut_short=preview.cases == previews.MAX_PREVIEW_CASES,
        existing=next((info for info in sets.list_sets(request_context.workspace) if info.set == name), None),
    )


def handle_import(request_context: RequestContext) -> Response:
    rule = MergeRule(replace=bool(request_context.text("replace")))
    save_result = sets.import_set(
        request_context.workspace,
        request_context.text("name").strip(),
        _get_upload_path(request_context),
        _parse_read_options(request_context),
        rule,
    )
    request_context.site.uploads.pop(request_context.text("upload"))
    request_context.notices.insert(0, ("good", format_set_saved(save_result)))
    return request_context.redirect(f"/sets/{save_result.set}")


ROUTES = [
    build_post_route("/uploads", handle_upload),
    build_get_route("/uploads/{upload}", show_upload_preview, admin=True),
    build_post_route("/uploads/{upload}", handle_import),
]
