"""Sends each `status` event to the webhook once."""

import os
from html import escape

import httpx
import msgspec

from eval_pipeline.errors import InputError, WebhookError
from eval_pipeline.names import compute_digest
from eval_pipeline.operations.monitoring.open_runs import list_open_attempts
from eval_pipeline.operations.monitoring.status import get_status
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.status import build_verdict_event
from eval_pipeline.store import events
from eval_pipeline.store.events import AlertEvent
from eval_pipeline.store.locks import lock_file


def compute_alerts_fingerprint(workspace: Workspace) -> str:
    """Return a hash that changes whenever an alert may be due.

    It includes the status of open runs, because a crashed run changes no file.
    """
    states = [attempt for _, attempt in list_open_attempts(workspace)]
    fingerprints = [events.compute_store_fingerprint(workspace.store), workspace.settings.model_dump_json()]
    return compute_digest(*fingerprints, *(f"{state.token} {state.status}" for state in states))


def send_alerts(workspace: Workspace) -> list[AlertEvent]:
    """Send the unsent events and return them. An event that the webhook rejects is retried next time."""
    webhook, store = workspace.settings.webhook, workspace.store
    if webhook is None:
        return []
    url = os.environ.get(webhook.url_env)
    if not url:
        raise InputError(
            f"{workspace.settings_file} names the variable {webhook.url_env} for the webhook. Set it."
        )
    sent = []
    with lock_file(store.prepare_lock_path("alerts")):
        status = get_status(workspace)
        verdicts = [build_verdict_event(plan.plan, plan.verdict) for plan in status.plans if plan.verdict]
        for event in [*status.attention, *reversed(status.events), *verdicts]:
            if not events.is_event_sent(store, event):
                _post_event(url, event)
                events.mark_event_sent(store, event)
                sent.append(event)
    return sent


def _post_event(url: str, event: AlertEvent) -> None:
    # Slack reads <…> as a link or a mention.
    text = escape(event.text + (f"\nNext: `{event.next}`" if event.next else ""), quote=False)
    try:
        status_code = httpx.post(
            url, json={"text": text, "event": msgspec.to_builtins(event)}, timeout=10
        ).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The error's own text may hold the URL, which is the secret.
        raise WebhookError(f"The webhook could not be reached ({type(error).__name__}).") from None
    if not 200 <= status_code < 300:
        raise WebhookError(f"The webhook answered HTTP {status_code}.")
