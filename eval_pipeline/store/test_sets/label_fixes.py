"""A label fix: a small patch in the next revision's manifest, so that its cost does not grow with the set."""

import contextlib
import dataclasses
from collections.abc import Mapping

import duckdb
import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.store import files
from eval_pipeline.store.database import DatabaseSession, scan_parquet, scan_unverified_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.revisions import CaseLabels, ChangeSource, LabelChange, Revision

# At this many changes, the patches are compacted into new files.
_COMPACTION_THRESHOLD = 200


def _is_visible(store: Store, db: DatabaseSession, revision: Revision, where: str) -> bool:
    cases = revisions.get_file_path(store, revision, revision.cases_file)
    # Verifying the cases file for one flag would make a fix O(set size). A rejection does verify.
    with contextlib.suppress(duckdb.Error):
        if db.fetch_rows(f"SELECT held_out FROM {scan_unverified_parquet(cases)} {where}") == [(False,)]:
            return True
    return db.fetch_rows(f"SELECT held_out FROM {scan_parquet(cases)} {where}") == [(False,)]


def read_visible_labels(store: Store, db: DatabaseSession, revision: Revision, reference: str) -> CaseLabels:
    case_id = revisions.compute_case_id(reference)
    where = f"WHERE id = {case_id}::UBIGINT"
    # Use one error for "absent" and "held out", so that it discloses no reference.
    if not _is_visible(store, db, revision, where):
        raise InputError(
            f"{revision} lists no case with that reference. `evalpipe set export {revision.set}` shows the "
            "listed ones; the labels of held-out cases change by import only."
        )
    return CaseLabels(*db.fetch_row(f"SELECT * FROM {revisions.build_labels_sql(store, revision)} {where}"))


def draft_label_fix(
    store: Store,
    db: DatabaseSession,
    previous: Revision,
    current: CaseLabels,
    new_labels: Mapping[str, str],
    source: ChangeSource,
) -> Revision:
    """Return the next revision, or `previous` if nothing changes. An empty value clears a label."""
    number, author, time = previous.number + 1, files.get_author(), files.get_timestamp()
    changes = [
        LabelChange(current.id, check, current.labels.get(check), value or None, number, source, author, time)
        for check, value in new_labels.items()
        if value != current.labels.get(check, "") or check in current.unconfirmed
    ]
    if not changes:
        return previous
    labels = {check: label for check, label in sorted((current.labels | dict(new_labels)).items()) if label}
    patch = CaseLabels(
        current.id, labels, [check for check in current.unconfirmed if check not in new_labels]
    )
    draft = msgspec.structs.replace(
        previous,
        number=number,
        created=time,
        author=author,
        summary="label fix",
        layout=dataclasses.replace(
            previous.layout, checks=tuple(dict.fromkeys([*previous.layout.checks, *labels]))
        ),
        patches=(*(other for other in previous.patches if other.id != patch.id), patch),
        changes=(*previous.changes, *changes),
    )
    if len(draft.changes) < _COMPACTION_THRESHOLD:
        return draft
    return msgspec.structs.replace(
        draft,
        labels_file=str(db.write_parquet(f"FROM {revisions.build_labels_sql(store, draft)} ORDER BY id")),
        history_file=str(db.write_parquet(f"FROM {revisions.build_history_sql(store, draft)} ORDER BY id")),
        patches=(),
        changes=(),
    )
