"""Alert events from unattended work, and which of them were sent to the webhook."""

from pathlib import Path

import msgspec

from eval_pipeline.names import compute_digest
from eval_pipeline.store import files
from eval_pipeline.store.home import Store


class AlertEvent(msgspec.Struct, frozen=True, kw_only=True):
    # Equal keys are one event, which is sent once.
    key: str
    kind: str
    text: str
    # A command that deals with it.
    next: str = ""
    plan: str | None = None
    runs: tuple[str, ...] = ()
    time: str = ""


def _get_event_path(store: Store, directory: str, event: AlertEvent) -> Path:
    return store.home / directory / f"{compute_digest(event.key)}.json"


def record_event(store: Store, event: AlertEvent) -> None:
    store.ensure_created()
    files.create_record(
        _get_event_path(store, "events", event), msgspec.structs.replace(event, time=files.get_timestamp())
    )


def list_recorded_events(store: Store) -> list[AlertEvent]:
    """Return the events, newest first."""
    directory = store.home / "events"
    events = (files.find_record(directory / name, AlertEvent) for name in files.list_entry_names(directory))
    return sorted(filter(None, events), key=lambda event: event.time, reverse=True)


def delete_event(store: Store, event: AlertEvent) -> None:
    _get_event_path(store, "events", event).unlink(missing_ok=True)


def is_event_sent(store: Store, event: AlertEvent) -> bool:
    return _get_event_path(store, "sent", event).exists()


def mark_event_sent(store: Store, event: AlertEvent) -> None:
    files.create_record(_get_event_path(store, "sent", event), files.get_timestamp())


def record_activity(store: Store) -> None:
    files.write_record(store.home / "activity" / "last.json", files.get_timestamp())


def compute_store_fingerprint(store: Store) -> str:
    """Return a hash that changes whenever a sensor may have new work, without reading any run."""
    patterns = (
        "sets/*/revisions",
        "plans/*/versions",
        "plans/*/publishes",
        "runs",
        "comparisons",
        "events",
        "activity",
    )
    mtimes = []
    for directory in sorted(path for pattern in patterns for path in store.home.glob(pattern)):
        try:
            mtimes.append(f"{directory} {directory.stat().st_mtime_ns}")
        except FileNotFoundError:
            continue
    return compute_digest(*mtimes)
