"""Errors that a user can act on. Anything else that escapes is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches


class EvalpipeError(Exception):
    """Base error. The message names the location, the value and the fix."""

    exit_code = 2


class InputError(EvalpipeError):
    """Bad input or usage. Nothing was stored and no model was called."""


class NoEvidenceError(EvalpipeError):
    """There is nothing to decide on.

    Callers of the Python API also catch service failures by this type, so those are its subclasses.
    """

    exit_code = 3


class SnapshotMismatchError(NoEvidenceError):
    """A function used a file for the first time, and that file has changed since the version was saved."""

    # What the operation had spent on runs by then.
    spent_usd = 0.0


class WebhookError(NoEvidenceError):
    """The alert webhook was unreachable or returned a status outside 2xx."""


class DagsterProcessError(NoEvidenceError):
    """The Dagster child process of `evalpipe serve` exited or did not start."""


class StoreError(EvalpipeError):
    """The store is damaged, too new or cannot be written."""

    exit_code = 3


def format_suggestion(value: str, known: Iterable[str], noun: str) -> str:
    """Return a sentence that suggests the closest match in `known`, or lists it. `noun` is plural."""
    choices = list(known)
    if nearest := get_close_matches(value.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not choices:
        return f"There are no {noun} yet."
    suffix = f" and {len(choices) - 15} more" if len(choices) > 15 else ""
    return f"The {noun} are: {', '.join(choices[:15])}{suffix}."


def find_cause(error: BaseException | None, error_type: type[BaseException]) -> BaseException | None:
    """Return the first instance of `error_type` in the exception chain of `error`, itself included."""
    while error is not None and not isinstance(error, error_type):
        error = error.__cause__ or error.__context__
    return error
