"""A run's rows on disk. Each attempt at a batch appends to a new journal, then seals it as Parquet."""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.database import (
    MAX_ROW_BYTES,
    DatabaseSession,
    build_empty_sql,
    build_union_sql,
    compute_row_group_size,
    scan_json_lines,
    scan_parquet,
)
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import lock_file
from eval_pipeline.store.runs.records import Run, get_part_manifest_path, get_run_directory
from eval_pipeline.store.runs.rows import ANSWER_SCHEMA, CHECKPOINT_SCHEMA, SCORE_SCHEMA, LogRow, RowSchema

_PART_NAME_PATTERN = re.compile(r"(\d+)-(\d+)\.(journal|[0-9a-f]+\.parquet)\Z")
_encode_json = msgspec.json.Encoder().encode
# A log's name, a batch and an attempt.
_PartManifest = list[tuple[str, int, int]]


@dataclass(frozen=True)
class RowLog:
    directory: Path
    kind: RowSchema
    # Lists every part that the run has begun.
    record: Path

    def list_parts(self, batch: int | None = None) -> dict[tuple[int, int], Path]:
        """Return each part's path by (batch, attempt): the sealed file, or else its journal."""
        manifest = files.read_record(self.record, _PartManifest)
        parts: dict[tuple[int, int], Path] = {}
        # A listing can miss both names of a part that is sealed meanwhile; two listings cannot.
        for name in sorted(
            {*files.list_entry_names(self.directory), *files.list_entry_names(self.directory)}
        ):
            if (match := _PART_NAME_PATTERN.match(name)) and batch in (None, int(match[1])):
                key = int(match[1]), int(match[2])
                if key not in parts or name.endswith(".parquet"):
                    parts[key] = self.directory / name
        for name, part_batch, attempt in manifest:
            if (
                name == self.directory.name
                and batch in (None, part_batch)
                and (part_batch, attempt) not in parts
            ):
                raise files.CorruptFileError(
                    self.directory / f"{part_batch:03}-{attempt:03}.*", "no such file"
                )
        return parts

    def open_journal(self, batch: int) -> int:
        """Create the next journal of `batch` and return its descriptor. The caller holds the batch's lock."""
        attempt = max((attempt for _, attempt in self.list_parts(batch)), default=0) + 1
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{batch:03}-{attempt:03}.journal"
        path.touch(exist_ok=False)
        for directory in (self.directory, self.directory.parent):
            files.fsync_path(directory)
        with lock_file(self.record.with_suffix(".lock")):
            manifest = files.read_record(self.record, _PartManifest)
            files.write_record(self.record, [*manifest, (self.directory.name, batch, attempt)])
        return os.open(path, os.O_WRONLY | os.O_APPEND)

    def build_sql(self, db: DatabaseSession, batch: int | None = None, *, every_attempt: bool = False) -> str:
        """Return SQL for the current rows; with `every_attempt`, also for superseded rows."""
        while True:
            try:
                return self._build_parts_sql(db, self.list_parts(batch), every_attempt)
            except FileNotFoundError:
                continue  # A journal was sealed after it was listed.

    def _build_parts_sql(
        self, db: DatabaseSession, parts: dict[tuple[int, int], Path], every_attempt: bool
    ) -> str:
        # Only a batch that was attempted more than once can hold a case twice. Checkpoints always do.
        attempt_counts, unique_paths, paths_by_attempt = (
            Counter(batch for batch, _ in parts),
            [],
            defaultdict(list),
        )
        for (batch, attempt), path in parts.items():
            if every_attempt or (attempt_counts[batch] == 1 and self.kind is not CHECKPOINT_SCHEMA):
                unique_paths.append(path)
            else:
                paths_by_attempt[attempt].append(path)
        if not paths_by_attempt:
            return self._scan_files(db, unique_paths)
        rows = build_union_sql(
            [
                f"(SELECT *, {attempt_number} AS attempt FROM {self._scan_files(db, paths)})"
                for attempt_number, paths in paths_by_attempt.items()
            ]
        )
        key = self.kind.key
        rank_sql = f"row_number() OVER (PARTITION BY {key} ORDER BY {self.kind.order}, attempt DESC)"
        if self.kind is CHECKPOINT_SCHEMA:
            deduplicate_sql = f"QUALIFY {rank_sql} = 1"
        else:
            # An attempt stores a case once. Ranking only the keys keeps long rows out of memory.
            deduplicate_sql = (
                f"ANTI JOIN (SELECT {key}, attempt FROM {rows} QUALIFY {rank_sql} > 1) USING ({key}, attempt)"
            )
        return build_union_sql(
            [
                self._scan_files(db, unique_paths),
                f"(SELECT * EXCLUDE (attempt) FROM {rows} {deduplicate_sql})",
            ]
        )

    def _scan_files(self, db: DatabaseSession, paths: list[Path]) -> str:
        sealed = [path for path in paths if path.suffix == ".parquet"]
        relations = [scan_parquet(*sealed)] if sealed else []
        if journals := [path for path in paths if path.suffix == ".journal"]:
            relations.append(scan_json_lines(_spool_journals(db, journals)[0], self.kind.columns))
        return build_union_sql(relations) if relations else build_empty_sql(self.kind.columns)

    def list_unsealed_batches(self) -> set[int]:
        return {
            int(name.partition("-")[0])
            for name in files.list_entry_names(self.directory)
            if name.endswith(".journal")
        }

    def seal_batch(self, db: DatabaseSession, batch: int) -> None:
        """Convert the journals of `batch` to Parquet, crashed ones too. The caller holds the batch's lock."""
        for path in self.list_parts(batch).values():
            journal = path.with_name(path.name.partition(".")[0] + ".journal")
            if path == journal:
                lines, row_count = _spool_journals(db, [journal])
                rows = scan_json_lines(lines, self.kind.columns)
                sealed = db.write_parquet(
                    f"FROM {rows}", compute_row_group_size(lines.stat().st_size, row_count)
                )
                files.commit_parquet_file(sealed, self.directory, journal.stem)
                lines.unlink()
            journal.unlink(missing_ok=True)


def iter_journal_rows(journal: Path) -> Iterator[bytes]:
    """Yield the rows of `journal`. A torn last line is skipped; any other bad line is corruption."""
    with journal.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            is_valid, has_newline = line[:8] == b"%08x" % zlib.crc32(line[9:-1]), line.endswith(b"\n")
            if is_valid and has_newline:
                yield line[9:]
            elif has_newline or (is_valid and len(line) > 10):
                raise files.CorruptFileError(journal, f"line {number} fails its checksum")


def _spool_journals(db: DatabaseSession, journals: list[Path]) -> tuple[Path, int]:
    """Write the rows of `journals` as JSON Lines, and return the path and row count."""
    output_path, row_count = db.make_temp_path(".jsonl"), 0
    with output_path.open("wb") as output_file:
        for journal in journals:
            for row in iter_journal_rows(journal):
                output_file.write(row)
                row_count += 1
    return output_path, row_count


class JournalWriter:
    """Used under the batch's lock. The file is created with the first row."""

    def __init__(self, log: RowLog, batch: int) -> None:
        self.log, self.batch = log, batch
        self._descriptor: int | None = None
        self._unsynced = False
        self._write_error: OSError | None = None

    def append(self, row: LogRow) -> None:
        """Write `row`, which then survives a process crash. After `sync`, it survives a power failure."""
        if self._write_error:
            raise self._write_error  # A row after a torn one would be lost with it.
        body = _encode_json(row)
        if len(body) > MAX_ROW_BYTES:
            raise OverflowError(f"its row is over {MAX_ROW_BYTES // 10**6} MB")
        if self._descriptor is None:
            self._descriptor = self.log.open_journal(self.batch)
        line = b"%08x %b\n" % (zlib.crc32(body), body)
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            self._write_error = error
            raise
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced and self._descriptor is not None:
            self._unsynced = False
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            try:
                self.sync()
            finally:
                os.close(self._descriptor)
                self._descriptor = None


def _get_log(store: Store, run: Run, name: str, schema: RowSchema) -> RowLog:
    return RowLog(
        get_run_directory(store, run.id) / "rows" / name, schema, get_part_manifest_path(store, run)
    )


def get_answer_log(store: Store, run: Run) -> RowLog:
    return _get_log(store, run, "answers", ANSWER_SCHEMA)


def get_checkpoint_log(store: Store, run: Run) -> RowLog:
    return _get_log(store, run, "checkpoints", CHECKPOINT_SCHEMA)


def get_score_log(store: Store, run: Run, definition: str) -> RowLog:
    return _get_log(store, run, f"scores-{definition}", SCORE_SCHEMA)


def list_logs(store: Store, run: Run) -> list[RowLog]:
    names = sorted(
        {name for name, *_ in files.read_record(get_part_manifest_path(store, run), _PartManifest)}
    )
    scores = [
        get_score_log(store, run, name.removeprefix("scores-"))
        for name in names
        if name.startswith("scores-")
    ]
    return [get_answer_log(store, run), get_checkpoint_log(store, run), *scores]


def lock_batch(store: Store, run: Run, batch: int) -> AbstractContextManager[None]:
    return lock_file(get_run_directory(store, run.id) / "locks" / f"batch-{batch}")


def list_part_names(store: Store, run: Run) -> list[str]:
    """Return the names of all row files. Raise `CorruptFileError` if one is missing."""
    return [
        f"{log.directory.name}/{path.name}"
        for log in list_logs(store, run)
        for path in log.list_parts().values()
    ]


def verify_rows(store: Store, run: Run) -> None:
    for log in list_logs(store, run):
        for path in log.list_parts().values():
            files.verify_checksum(path)
