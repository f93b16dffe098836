"""Importing, exporting and inspecting test sets."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from eval_pipeline.analysis.test_sets.set_contents import (
    SetDiff,
    count_labels,
    diff_revisions,
    has_held_out_case,
    iter_visible_cases,
)
from eval_pipeline.errors import InputError
from eval_pipeline.names import check_name, is_file_argument
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.test_sets.sets import (
    SetDetails,
    SetInfo,
    SetSaveResult,
    build_set_info,
    list_import_notes,
)
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.importing import CaseImporter
from eval_pipeline.store.test_sets.revisions import ChangeSource, Revision
from eval_pipeline.store.test_sets.staging import ImportCounts, StagedImport
from eval_pipeline.test_sets.cases import Case
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.reading import ReadOptions, read_cases
from eval_pipeline.test_sets.validation import check_typed_cases
from eval_pipeline.test_sets.writing import ExportFormat, write_cases


@dataclass
class RevisionDraft:
    """A set's next revision, which can be read before it is saved."""

    workspace: Workspace
    revision: Revision
    is_new: bool = False
    counts: ImportCounts | None = None

    def save_revision(self) -> SetSaveResult:
        if self.is_new:
            self.revision = revisions.commit_revision(self.workspace.store, self.revision)
        for note in list_import_notes(self.counts) if self.counts else ():
            self.workspace.notify(note)
        counts = msgspec.structs.asdict(self.counts or ImportCounts())
        revision = self.revision
        return SetSaveResult(
            set=revision.set,
            revision=revision.number,
            cases=revision.cases,
            held_out=revision.held_out,
            new_revision=self.is_new,
            **counts,
        )


@contextmanager
def open_draft(
    workspace: Workspace,
    name: str,
    cases: Iterable[Case],
    rule: MergeRule,
    source: ChangeSource,
    summary: str,
) -> Iterator[RevisionDraft]:
    store = workspace.store
    check_name(name, "test set")
    with store.open_database() as db:
        staged_import = StagedImport(db, cases)
        with revisions.lock_test_set(store, name):
            importer = CaseImporter(store, db, name, staged_import, rule)
            revision = importer.draft_revision(source, summary)
            yield RevisionDraft(workspace, revision, revision is not importer.previous, importer.counts)


@contextmanager
def open_argument_draft(workspace: Workspace, argument: str, options: ReadOptions) -> Iterator[RevisionDraft]:
    """Open a draft for a SET argument. A file replaces the entire test set named after its stem."""
    if not is_file_argument(argument):
        yield RevisionDraft(workspace, workspace.get_revision(argument))
        return
    path = Path(argument)
    cases = read_cases(path, options, workspace.notify)
    with open_draft(
        workspace, _derive_set_name(path), cases, MergeRule(replace=True), "import", f"import of {path.name}"
    ) as draft:
        yield draft


def _derive_set_name(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", path.stem).strip("-") or path.stem


def ensure_revision_saved(workspace: Workspace, argument: str) -> Revision:
    with open_argument_draft(workspace, argument, ReadOptions()) as draft:
        draft.save_revision()
        return draft.revision


def import_set(
    workspace: Workspace, name: str, path: Path, options: ReadOptions, rule: MergeRule
) -> SetSaveResult:
    cases = read_cases(path, options, workspace.notify)
    with open_draft(workspace, name, cases, rule, "import", f"import of {path.name}") as draft:
        return draft.save_revision()


def save_cases(
    workspace: Workspace, name: str, cases: Sequence[Case], source: ChangeSource = "app"
) -> SetSaveResult:
    """Add manually entered cases, or edit visible ones. Their labels count as the user's label fixes."""
    store = workspace.store
    check_typed_cases(cases)
    if previous := revisions.find_latest_revision(store, check_name(name, "test set")):
        with store.open_database() as db:
            if has_held_out_case(store, db, previous, [case.reference for case in cases]):
                raise InputError(f"{name} cannot take a case under that reference. Choose another.")
    with open_draft(workspace, name, cases, MergeRule(overwrite=True), source, "edit") as draft:
        return draft.save_revision()


@contextmanager
def open_set_cases(
    workspace: Workspace, revision: Revision, *, with_holdout: bool
) -> Iterator[Iterator[Case]]:
    if with_holdout and revision.held_out:
        revisions.record_holdout_export(workspace.store, revision)
    with workspace.store.open_database() as db:
        yield iter_visible_cases(workspace.store, db, revision, with_holdout=with_holdout)


def export_set(
    workspace: Workspace, revision: Revision, format: ExportFormat, out: BinaryIO, *, with_holdout: bool
) -> None:
    with open_set_cases(workspace, revision, with_holdout=with_holdout) as cases:
        write_cases(cases, revision.layout, format, out)


def list_sets(workspace: Workspace) -> list[SetInfo]:
    return [
        build_set_info(workspace.get_revision(name)) for name in revisions.list_set_names(workspace.store)
    ]


def show_set(workspace: Workspace, argument: str, limit: int = 10) -> SetDetails:
    store, revision = workspace.store, ensure_revision_saved(workspace, argument)
    recent = revisions.list_revision_numbers(store, revision.set)[::-1][:10]
    with store.open_database() as db:
        return SetDetails(
            **msgspec.structs.asdict(build_set_info(revision)),
            labels=count_labels(store, db, revision),
            first_cases=list(iter_visible_cases(store, db, revision, limit=limit)),
            recent_revisions=[
                build_set_info(revisions.read_revision(store, revision.set, number)) for number in recent
            ],
            holdout_exports=revisions.list_holdout_exports(store, revision.set),
        )


def diff_sets(workspace: Workspace, old_argument: str, new_argument: str, limit: int = 50) -> SetDiff:
    # The second is checked before the first is saved, and a name means what it did before that save.
    stored = None if is_file_argument(new_argument) else workspace.get_revision(new_argument)
    if stored is None and is_file_argument(old_argument):
        check_name(_derive_set_name(Path(new_argument)), "test set")
        deque(read_cases(Path(new_argument), ReadOptions(), lambda _: None), maxlen=0)
    old_revision, new_revision = (
        ensure_revision_saved(workspace, old_argument),
        stored or ensure_revision_saved(workspace, new_argument),
    )
    with workspace.store.open_database() as db:
        return diff_revisions(workspace.store, db, old_revision, new_revision, limit)
