"""Versions of plans, and the history of which one is live."""

import dataclasses
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.versions import Version
from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import lock_file
from eval_pipeline.store.plans.snapshots import open_snapshot


class _VersionRecord(msgspec.Struct):
    plan: dict[str, Any]
    hashes: dict[str, str]
    created: str
    author: str
    snapshot: str | None = None
    commit: str | None = None


class PublishEvidence(msgspec.Struct):
    set: str
    a: str
    b: str
    # The comparison as it stood, since labels move on and runs can be deleted.
    comparison: dict[str, Any]


class PublishRecord(msgspec.Struct, kw_only=True):
    plan: str
    version: int
    previous: int | None
    how: Literal["first", "gate", "forced", "back"]
    gate: str | None
    reason: str
    sentences: list[str]
    evidence: list[PublishEvidence]
    author: str
    time: str


def _get_plan_directory(store: Store, name: str) -> Path:
    return store.home / "plans" / name


def lock_plan(store: Store, name: str) -> AbstractContextManager[None]:
    return lock_file(store.prepare_lock_path(f"plan.{name}"))


def list_plan_names(store: Store) -> list[str]:
    return [
        name for name in files.list_entry_names(store.home / "plans") if list_version_numbers(store, name)
    ]


def list_version_numbers(store: Store, name: str) -> list[int]:
    return files.list_record_numbers(_get_plan_directory(store, name) / "versions")


@lru_cache(maxsize=256)
def _decode_plan(content: bytes) -> Plan:
    return Plan.model_validate(msgspec.json.decode(content), context={"stored": True})


def _read_location(store: Store, path: Path) -> Path:
    # The project may have moved with its store, or the store without its project.
    home = store.home.resolve()
    candidates = [Path(os.path.normpath(home / entry)) for entry in files.read_record(path, list[str])]
    return next(filter(Path.is_dir, candidates), candidates[-1])


def write_locations(store: Store, version: Version) -> None:
    """Record where the version's files are. That is no part of it: each checkout has them elsewhere."""
    for subdirectory, directory in (("places", version.directory), ("roots", version.root)):
        if directory:
            path = _get_plan_directory(store, version.plan.name) / subdirectory / f"{version.number}.json"
            location = [os.path.relpath(directory, store.home.resolve()), str(directory)]
            if files.find_record(path, list[str]) != location:
                files.write_record(path, location)


def read_version(store: Store, name: str, number: int) -> Version:
    directory, file_name = _get_plan_directory(store, name), f"{number}.json"
    record = files.read_record(directory / "versions" / file_name, _VersionRecord)
    return Version(
        _decode_plan(msgspec.json.encode(record.plan)),
        record.hashes,
        _read_location(store, directory / "places" / file_name),
        number,
        record.created,
        record.author,
        snapshot=open_snapshot(store, record.snapshot) if record.snapshot else None,
        root=_read_location(store, directory / "roots" / file_name) if record.snapshot else None,
        commit=record.commit,
    )


def find_equal_number(store: Store, draft: Version, numbers: Iterable[int]) -> int | None:
    return next(
        (number for number in numbers if read_version(store, draft.plan.name, number).digest == draft.digest),
        None,
    )


def save_version(store: Store, draft: Version, *, as_newest: bool) -> tuple[Version, bool]:
    """Return the version that equals `draft`, creating it if needed, and whether it is new.

    With `as_newest`, reverting to earlier content creates a version, so that the bare name resolves to it.
    The caller holds the plan's lock, and has stored the draft's snapshot.
    """
    name = draft.plan.name
    numbers = list_version_numbers(store, name)
    equal_number = find_equal_number(store, draft, numbers[-1:] if as_newest else reversed(numbers))
    number = equal_number or (numbers[-1] + 1 if numbers else 1)
    write_locations(store, dataclasses.replace(draft, number=number))
    if not equal_number:
        snapshot_id = draft.snapshot.id if draft.snapshot else None
        record = _VersionRecord(
            draft.content, draft.hashes, files.get_timestamp(), files.get_author(), snapshot_id, draft.commit
        )
        files.create_record(_get_plan_directory(store, name) / "versions" / f"{number}.json", record)
    # A run records the commit that it was asked to test, which may be later than the version's.
    return dataclasses.replace(read_version(store, name, number), commit=draft.commit), not equal_number


def list_publishes(store: Store, name: str) -> list[PublishRecord]:
    """Return the plan's publish records, oldest first."""
    directory = _get_plan_directory(store, name) / "publishes"
    return [
        files.read_record(directory / f"{number}.json", PublishRecord)
        for number in files.list_record_numbers(directory)
    ]


def find_live_number(store: Store, name: str) -> int | None:
    directory = _get_plan_directory(store, name) / "publishes"
    numbers = files.list_record_numbers(directory)
    return files.read_record(directory / f"{numbers[-1]}.json", PublishRecord).version if numbers else None


def record_publish(store: Store, publish: PublishRecord) -> None:
    """Append `publish` to the plan's history. The caller holds the plan's lock."""
    directory = _get_plan_directory(store, publish.plan) / "publishes"
    files.create_record(
        directory / f"{max(files.list_record_numbers(directory), default=0) + 1}.json", publish
    )
