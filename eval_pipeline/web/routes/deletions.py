"""Routes to delete a run, older revisions or a set, after a confirmation page."""

from collections.abc import Callable

from starlette.responses import Response
from starlette.routing import Route

from eval_pipeline.errors import InputError
from eval_pipeline.names import compute_digest
from eval_pipeline.operations import deletion
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.reports.test_sets.sets import DeletionResult, format_deletion
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routing import build_get_route, build_post_route

_DeleteOperation = Callable[[Workspace, JobLauncher, str, deletion.ConfirmCallback], DeletionResult]


def _build_deletion_routes(
    path: str, resource_type: str, operation: _DeleteOperation, title: str, redirect_url: str
) -> list[Route]:
    def show_confirmation(request_context: RequestContext) -> Response:
        name = request_context.text(resource_type)
        preview = operation(request_context.workspace, request_context.launcher, name, lambda _: False)
        return request_context.render_page(
            "delete",
            title=title.format(name),
            what=format_deletion(preview),
            shown=compute_digest(repr(preview)),
            keep=f"/{resource_type}s/{name}",
        )

    def handle_delete(request_context: RequestContext) -> Response:
        def verify_unchanged(preview: DeletionResult) -> bool:
            if compute_digest(repr(preview)) != request_context.text("shown"):
                raise InputError(
                    "Something was added since this page was shown, so nothing was deleted. Reload it."
                )
            return True

        result = operation(
            request_context.workspace,
            request_context.launcher,
            request_context.text(resource_type),
            verify_unchanged,
        )
        request_context.add_notice(f"Deleted {format_deletion(result) or 'nothing'}.", "good")
        return request_context.redirect(redirect_url.format(result.set))

    return [build_get_route(path, show_confirmation, admin=True), build_post_route(path, handle_delete)]


ROUTES = [
    *_build_deletion_routes(
        "/runs/{run}/delete", "run", deletion.delete_run, "Delete the run {}?", "/sets/{}"
    ),
    *_build_deletion_routes(
        "/sets/{set}/prune", "set", deletion.prune_set, "Delete the older revisions of {}?", "/sets/{}"
    ),
    *_build_deletion_routes(
        "/sets/{set}/delete", "set", deletion.delete_set, "Delete the test set {}?", "/sets"
    ),
]
