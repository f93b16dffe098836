"""Verifies every stored file's checksum, and that every referenced file exists."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.store import files
from eval_pipeline.store.append_logs import AppendLog
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import blobs, versions
from eval_pipeline.store.runs import attempts, logs, records
from eval_pipeline.store.test_sets import revisions

_DATA_DIRECTORIES = ("sets", "plans", "runs", "snapshots", "blobs", "outputs")
# Every file in these is a record, whatever its name.
_RECORD_DIRECTORIES = ("comparisons", "events", "sent", "open", "activity")

IntegrityCheck = Callable[[], object]


class CorruptFile(msgspec.Struct):
    # Within the store.
    file: str
    problem: str
    remedy: str


class IntegrityReport(msgspec.Struct):
    home: str
    files: int
    bytes: int
    damaged: list[CorruptFile]


def check_store(store: Store) -> IntegrityReport:
    """Verify `store`. This writes nothing, so it can run concurrently with other commands."""
    if not store.home.is_dir():
        raise InputError(f"There is no store at {store.home}. Point EVALPIPE_HOME at one.")
    problems: dict[Path, str] = {}
    sizes: list[int] = []

    def run_check(check: IntegrityCheck) -> None:
        try:
            check()
        except files.CorruptFileError as error:
            problems.setdefault(error.path, error.problem)

    for path in _iter_stored_files(store):
        run_check(partial(_verify_file, path, sizes))
    for check in _iter_reference_checks(store, run_check):
        run_check(check)
    relative_problems = sorted((path.relative_to(store.home), problem) for path, problem in problems.items())
    corrupt_files = [
        CorruptFile(str(path), problem, _suggest_fix(path.parts)) for path, problem in relative_problems
    ]
    return IntegrityReport(str(store.home), len(sizes), sum(sizes), corrupt_files)


def _iter_stored_files(store: Store) -> Iterator[Path]:
    directories = [store.home / name for name in (*_DATA_DIRECTORIES, *_RECORD_DIRECTORIES)]
    while directories:
        directory = directories.pop()
        for path in (directory / name for name in files.list_entry_names(directory)):
            if path.is_dir():
                directories.append(path)
            elif path.suffix in (".json", ".parquet", ".journal", ".log", ".blob") or (
                directory.parent == store.home and directory.name in _RECORD_DIRECTORIES
            ):
                yield path


def _verify_file(path: Path, sizes: list[int]) -> None:
    try:
        sizes.append(path.stat().st_size)
        if path.suffix == ".parquet":
            files.verify_checksum(path)
        elif path.suffix == ".journal":
            sum(1 for _ in logs.iter_journal_rows(path))
        elif path.suffix == ".log":
            AppendLog(path, msgspec.Raw).read_new_records()
        elif path.suffix == ".blob":
            blobs.read_verified_blob(path)
        else:
            files.find_record(path, msgspec.Raw)
    except FileNotFoundError:
        pass  # It was sealed or deleted meanwhile. If something still needs it, that is found below.
    except OSError as error:
        raise files.CorruptFileError(path, str(error.strerror)) from None


def _iter_reference_checks(
    store: Store, run_check: Callable[[IntegrityCheck], None]
) -> Iterator[IntegrityCheck]:
    for name in revisions.list_set_names(store):
        numbers = revisions.list_revision_numbers(store, name)
        # Pruning takes the oldest, so there are no gaps.
        for number in range(numbers[0], numbers[-1] + 1):
            yield partial(_verify_revision, store, name, number)
    for name in versions.list_plan_names(store):
        for number in range(1, versions.list_version_numbers(store, name)[-1] + 1):
            yield partial(_verify_version, store, name, number)
        yield partial(_verify_publishes, store, name)
    for run_id in records.list_run_ids(store):
        yield partial(_verify_run, store, run_id, run_check)


def _verify_revision(store: Store, name: str, number: int) -> None:
    revision = revisions.read_revision(store, name, number)
    for file_name in revision.file_names:
        files.verify_checksum(revisions.get_file_path(store, revision, file_name))


def _verify_version(store: Store, name: str, number: int) -> None:
    if snapshot := versions.read_version(store, name, number).snapshot:
        snapshot.get_files()
        snapshot.storage.read_index()


def _verify_publishes(store: Store, name: str) -> None:
    directory = store.home / "plans" / name / "publishes"
    for number in range(1, max(files.list_record_numbers(directory), default=0) + 1):
        versions.read_version(
            store, name, files.read_record(directory / f"{number}.json", versions.PublishRecord).version
        )


def _verify_run(store: Store, run_id: str, run_check: Callable[[IntegrityCheck], None]) -> None:
    if run := records.find_run(store, run_id):
        run_check(partial(attempts.read_attempt, store, run))
        run_check(partial(revisions.read_revision, store, run.set, run.revision))
        run_check(partial(versions.read_version, store, run.plan, run.version))
        for log in logs.list_logs(store, run):
            run_check(log.list_parts)


def _suggest_fix(parts: tuple[str, ...]) -> str:
    if parts[0] in (*_RECORD_DIRECTORIES, "outputs") or (
        parts[0] in ("runs", "sets") and parts[2] in ("notes", "stop.json")
    ):
        return "Restore it from a backup, or remove it: no case or answer is lost with it."
    if parts[0] == "runs":
        return f"Restore it from a backup, or give up the run by removing runs/{parts[1]}."
    return "Restore it from a backup."
