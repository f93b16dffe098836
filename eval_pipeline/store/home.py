"""The store's root directory and its format number."""

import errno
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb
import msgspec

from eval_pipeline.errors import InputError, StoreError
from eval_pipeline.store.database import DatabaseSession, build_connection_config, quote_literal
from eval_pipeline.store.files import create_record, find_record, write_record

STORE_FORMAT = 2

_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.EFBIG, errno.EIO)


class _FormatRecord(msgspec.Struct):
    format: int


def get_default_home() -> Path:
    return Path(os.environ.get("EVALPIPE_HOME") or ".evalpipe").expanduser().absolute()


class Store:
    def __init__(self, home: Path, connection: duckdb.DuckDBPyConnection | None = None) -> None:
        self.home = home
        self._provided_connection = connection
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        if home.exists() and not home.is_dir():
            raise InputError(f"{home} is a file. Point EVALPIPE_HOME at a folder.")
        format_record = find_record(home / "format.json", _FormatRecord)
        if format_record and format_record.format > STORE_FORMAT:
            raise StoreError(
                f"{home} has store format {format_record.format}, "
                f"and this release reads up to {STORE_FORMAT}. "
                "Upgrade eval-pipeline."
            )
        self._is_outdated = format_record is not None and format_record.format < STORE_FORMAT

    def ensure_created(self) -> None:
        """Create or upgrade the store. Called before the first write, so that reads create no directory."""
        if self._is_outdated:
            # Format 2 only adds files and keys. The number keeps 0.1.0, which would ignore them, out.
            write_record(self.home / "format.json", _FormatRecord(STORE_FORMAT))
            self._is_outdated = False
        elif not (self.home / "format.json").exists():
            is_new = not self.home.exists()
            create_record(self.home / "format.json", _FormatRecord(STORE_FORMAT))
            if is_new:
                (self.home / ".gitignore").write_text("*\n")

    def prepare_lock_path(self, name: str) -> Path:
        self.ensure_created()
        return self.home / "locks" / name

    @contextmanager
    def open_database(self) -> Iterator[DatabaseSession]:
        with self._lock:
            if self._connection is None:
                spill_directory = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="evalpipe-"))
                self._connection = self._provided_connection or self._cleanup.enter_context(
                    duckdb.connect(config=build_connection_config())
                )
                self._connection.execute(f"SET GLOBAL temp_directory = {quote_literal(spill_directory)}")
            database = DatabaseSession(self._connection.cursor())
        try:
            with translate_storage_errors():
                yield database
        finally:
            database.close()

    def close(self) -> None:
        self._cleanup.close()
        self._connection = None


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    """Raise `StoreError` with a fix for a full disk, a read-only directory or an unreadable file."""
    try:
        yield
    except RuntimeError as error:
        # This is how DuckDB passes on Ctrl-C.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
    except OSError as error:
        if error.errno not in _WRITE_ERRNOS:
            raise
        location = error.filename2 or error.filename or "the store"
        raise StoreError(
            f"Cannot use {location}: {error.strerror}. Nothing stored is lost. "
            "Free some space or fix the permissions, and try again."
        ) from error
    except duckdb.OutOfMemoryException as error:
        raise StoreError(
            "A query ran out of memory or of temporary space. Nothing stored is lost. Free some space in "
            "TMPDIR; if the cases are very long, split the set or give a smaller --batch-size."
        ) from error
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise StoreError(
            f"A query of the store failed: {str(error).splitlines()[0]} Free some space if the disk is "
            "full; restore the file from a backup if it is damaged."
        ) from error
