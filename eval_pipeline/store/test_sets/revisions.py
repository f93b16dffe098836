"""Revisions of test sets: a small manifest each, over shared Parquet files sorted by case id."""

import hashlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import msgspec

from eval_pipeline.errors import StoreError
from eval_pipeline.store import files
from eval_pipeline.store.database import build_empty_sql, quote_literal, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import lock_file
from eval_pipeline.test_sets.writing import SetSchema

ChangeSource = Literal["import", "try", "label", "app"]
MANUAL_SOURCES = ("label", "app")

# `fields` and `context` are JSON text; `content` is their hash.
CASE_COLUMNS = {
    "id": "UBIGINT",
    "reference": "VARCHAR",
    "position": "BIGINT",
    "held_out": "BOOLEAN",
    "content": "UBIGINT",
    "fields": "VARCHAR",
    "context": "VARCHAR",
    "group": "VARCHAR",
    "cluster": "VARCHAR",
    "tags": "VARCHAR[]",
}
LABEL_COLUMNS = {"id": "UBIGINT", "labels": "MAP(VARCHAR, VARCHAR)", "unconfirmed": "VARCHAR[]"}
CHANGE_COLUMNS = {
    "id": "UBIGINT",
    "check": "VARCHAR",
    "old": "VARCHAR",
    "new": "VARCHAR",
    "revision": "BIGINT",
    "source": "VARCHAR",
    "author": "VARCHAR",
    "time": "VARCHAR",
}


class CaseLabels(msgspec.Struct):
    id: int
    labels: dict[str, str]
    unconfirmed: list[str]


class LabelChange(msgspec.Struct):
    id: int
    check: str
    old: str | None
    new: str | None
    revision: int
    source: ChangeSource
    author: str
    time: str


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    set: str
    number: int
    created: str
    author: str
    summary: str
    cases: int
    held_out: int
    # Whether the set has ever been large enough to hold cases out.
    holds_out: bool
    # Equal for revisions whose cases have the same fields and context.
    inputs: str
    layout: SetSchema
    cases_file: str
    labels_file: str
    history_file: str | None = None
    # The `held_out` flags of dropped cases, restored if they are imported again.
    dropped_file: str | None = None
    # Fixes since the labels and history files were written.
    patches: tuple[CaseLabels, ...] = ()
    changes: tuple[LabelChange, ...] = ()

    def __str__(self) -> str:
        return f"{self.set}@{self.number}"

    @property
    def file_names(self) -> tuple[str, ...]:
        names = (self.cases_file, self.labels_file, self.history_file, self.dropped_file)
        return tuple(name for name in names if name)


def compute_hash64(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def compute_case_id(reference: str) -> int:
    return compute_hash64(reference)


def get_set_directory(store: Store, name: str) -> Path:
    return store.home / "sets" / name


def get_cache_directory(store: Store, name: str) -> Path:
    return get_set_directory(store, name) / "notes"


def lock_test_set(store: Store, name: str, *, wait: bool = True) -> AbstractContextManager[None]:
    """Return the lock held from reading the newest revision to committing the next, so no save is lost."""
    return lock_file(store.prepare_lock_path(f"set.{name}"), wait=wait)


def list_set_names(store: Store) -> list[str]:
    return [
        name for name in files.list_entry_names(store.home / "sets") if list_revision_numbers(store, name)
    ]


def list_revision_numbers(store: Store, name: str) -> list[int]:
    return files.list_record_numbers(get_set_directory(store, name) / "revisions")


def _get_manifest_path(store: Store, name: str, number: int) -> Path:
    return get_set_directory(store, name) / "revisions" / f"{number}.json"


def read_revision(store: Store, name: str, number: int) -> Revision:
    return files.read_record(_get_manifest_path(store, name, number), Revision)


def find_latest_revision(store: Store, name: str) -> Revision | None:
    numbers = list_revision_numbers(store, name)
    return read_revision(store, name, numbers[-1]) if numbers else None


def get_file_path(store: Store, revision: Revision, name: str) -> Path:
    # A draft's new files are still in a temporary directory, under absolute paths.
    return get_set_directory(store, revision.set) / "files" / name


def verify_cases_and_labels(store: Store, revision: Revision) -> None:
    for name in (revision.cases_file, revision.labels_file):
        files.verify_checksum(get_file_path(store, revision, name))


def commit_revision(store: Store, draft: Revision) -> Revision:
    directory = get_set_directory(store, draft.set) / "files"
    committed_names = {}
    for key in ("cases_file", "labels_file", "history_file", "dropped_file"):
        name = getattr(draft, key)
        if name and Path(name).is_absolute():
            committed_names[key] = files.commit_parquet_file(Path(name), directory, key.removesuffix("_file"))
    revision = msgspec.structs.replace(draft, **committed_names)
    if not files.create_record(_get_manifest_path(store, revision.set, revision.number), revision):
        raise StoreError(f"{revision} was saved twice at once. Put the store on a file system with locks.")
    return revision


def _get_prune_record_path(store: Store, name: str) -> Path:
    return get_set_directory(store, name) / "pruning.json"


def list_prunable_numbers(store: Store, name: str) -> list[int]:
    """Return the revision numbers that a prune deletes, including those of an interrupted prune."""
    pending_numbers = files.find_record(_get_prune_record_path(store, name), list[int]) or []
    return sorted({*list_revision_numbers(store, name)[:-1], *pending_numbers})


def delete_older_revisions(store: Store, newest: Revision) -> None:
    record_path = _get_prune_record_path(store, newest.set)
    files.write_record(record_path, list_prunable_numbers(store, newest.set))
    files.remove_directory(get_cache_directory(store, newest.set))
    for number in list_revision_numbers(store, newest.set):
        if number < newest.number:
            _get_manifest_path(store, newest.set, number).unlink()
    for path in (get_set_directory(store, newest.set) / "files").iterdir():
        if path.name not in newest.file_names:
            path.unlink()
    record_path.unlink()


class HoldoutExport(msgspec.Struct):
    revision: int
    author: str
    time: str


def list_holdout_exports(store: Store, name: str) -> list[HoldoutExport]:
    return (
        files.find_record(get_set_directory(store, name) / "holdout_exports.json", list[HoldoutExport]) or []
    )


def record_holdout_export(store: Store, revision: Revision) -> None:
    with lock_test_set(store, revision.set):
        export = HoldoutExport(revision.number, files.get_author(), files.get_timestamp())
        path = get_set_directory(store, revision.set) / "holdout_exports.json"
        files.write_record(path, [*list_holdout_exports(store, revision.set), export])


def _build_inline_sql(records: tuple[object, ...], columns: dict[str, str]) -> str:
    structure = quote_literal(msgspec.json.encode([columns]).decode())
    rows = f"from_json({quote_literal(msgspec.json.encode(records).decode())}, {structure})"
    return f"SELECT unnest(entry) FROM (SELECT unnest({rows}) AS entry)"


def build_cases_sql(store: Store, revision: Revision) -> str:
    return scan_parquet(get_file_path(store, revision, revision.cases_file))


def build_labels_sql(store: Store, revision: Revision) -> str:
    stored = scan_parquet(get_file_path(store, revision, revision.labels_file))
    if not revision.patches:
        return stored
    patched = ", ".join(f"{patch.id}::UBIGINT" for patch in revision.patches)
    patches = _build_inline_sql(revision.patches, LABEL_COLUMNS)
    return f"(SELECT * FROM {stored} WHERE id NOT IN ({patched}) UNION ALL {patches})"


def build_history_sql(store: Store, revision: Revision) -> str:
    name = revision.history_file
    stored = scan_parquet(get_file_path(store, revision, name)) if name else build_empty_sql(CHANGE_COLUMNS)
    if not revision.changes:
        return stored
    return f"(SELECT * FROM {stored} UNION ALL {_build_inline_sql(revision.changes, CHANGE_COLUMNS)})"


def build_labelled_sql(store: Store, revision: Revision, newest: Revision | None = None) -> str:
    """Return SQL for the labelled cases. Labels come from `newest` where it has the same case text."""
    if newest is not None and newest.inputs == revision.inputs:
        revision, newest = newest, None
    labelled_sql = (
        f"(SELECT * FROM {build_cases_sql(store, revision)} "
        f"JOIN {build_labels_sql(store, revision)} USING (id))"
    )
    if newest is None:
        return labelled_sql
    replacements = ", ".join(
        f'CASE WHEN newer.id IS NULL THEN own."{name}" ELSE newer."{name}" END AS "{name}"'
        for name in ("labels", "unconfirmed", "group", "cluster", "tags")
    )
    return (
        f"(SELECT own.* REPLACE ({replacements}) FROM {labelled_sql} own "
        f"LEFT JOIN {build_labelled_sql(store, newest)} newer "
        "ON own.id = newer.id AND own.content = newer.content)"
    )


def build_label_lookup_sql(keys: tuple[str, ...]) -> str:
    """Return SQL for a labelled case's first confirmed label among `keys`."""
    lookups = (
        f"CASE WHEN NOT list_contains(unconfirmed, {quote_literal(key)}) "
        f"THEN labels[{quote_literal(key)}] END"
        for key in keys
    )
    return f"coalesce({', '.join(lookups)})"
