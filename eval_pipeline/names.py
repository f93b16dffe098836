"""Names of sets and plans, which become directory names and Dagster partition keys."""

import hashlib
import re

from eval_pipeline.errors import InputError

FILE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".txt", ".yaml", ".yml")
NAME_RULE = "Use up to 64 letters, digits, '-', '_' and single dots, starting with a letter or digit."
_NAME_PATTERN = re.compile(r"(?=.{1,64}\Z)[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*\Z")


def is_safe_name(name: str) -> bool:
    return bool(_NAME_PATTERN.match(name)) and not name.lower().endswith(FILE_SUFFIXES)


def check_name(name: str, noun: str) -> str:
    if name.lower().endswith(FILE_SUFFIXES):
        raise InputError(f"{name!r} cannot name a {noun}, because it reads as a file. Drop the extension.")
    if not is_safe_name(name):
        raise InputError(f"{name!r} cannot name a {noun}. {NAME_RULE}")
    return name


def is_file_argument(argument: str) -> bool:
    """Return whether a SET or PLAN `argument` is a path, without consulting the file system."""
    return "/" in argument or argument.lower().endswith(FILE_SUFFIXES)


def compute_digest(*parts: str) -> str:
    """Return a short, stable content hash of `parts`."""
    return hashlib.sha256("\x1f".join(parts).encode(errors="replace")).hexdigest()[:24]
