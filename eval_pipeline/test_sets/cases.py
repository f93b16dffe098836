"""One case, as read from a user's file."""

import msgspec

MAX_CASES = 1_000_000
MAX_CASE_BYTES = 2_000_000

# The key of a bare `expected` column among a case's labels.
ANY_CHECK = "*"

Context = str | list[str]


class Case(msgspec.Struct, kw_only=True, gc=False):
    """None means that the file has no such column; an empty value means an empty cell.

    Names of fields and checks are in lower case, without outer spaces. Labels have no outer spaces;
    a label that was a JSON list or object is its JSON text.
    """

    reference: str
    fields: dict[str, str]
    labels: dict[str, str] = {}
    context: Context | None = None
    group: str | None = None
    cluster: str | None = None
    tags: list[str] | None = None
    # Checks whose label is only a model's own answer.
    unconfirmed: list[str] | None = None


def list_chunks(context: Context | None) -> list[str]:
    if not context:
        return []
    return [context] if isinstance(context, str) else context


def count_case_bytes(case: Case) -> int:
    """Return the size of `case`. The reference is measured separately, so a case still fits after export."""
    texts = [*case.fields.values(), *case.labels.values(), *list_chunks(case.context), *(case.tags or ())]
    texts += [case.group or "", case.cluster or "", *(case.unconfirmed or ())]
    return max(sum(len(text.encode()) for text in texts), len(case.reference.encode()))
