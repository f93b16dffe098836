"""Converts between cases and stored rows."""

from typing import Any

import msgspec

from eval_pipeline.store.test_sets.revisions import (
    CASE_COLUMNS,
    LABEL_COLUMNS,
    compute_case_id,
    compute_hash64,
)
from eval_pipeline.test_sets.cases import Case, Context

HOLDOUT_MODULUS = 5

ROW_COLUMNS = CASE_COLUMNS | LABEL_COLUMNS
# The columns that `decode_case_row` takes, from a relation of labelled cases.
CASE_SELECT_COLUMNS = (
    "reference",
    "fields",
    "context",
    '"group"',
    "cluster",
    "tags",
    "labels",
    "unconfirmed",
)
# The columns by which two states of a case can differ.
COMPARED_COLUMNS = ("content", '"group"', "cluster", "tags", "labels", "unconfirmed")

_encode_json = msgspec.json.Encoder().encode
decode_fields = msgspec.json.Decoder(dict[str, str]).decode
_decode_context = msgspec.json.Decoder(str | list[str]).decode


class CaseRow(msgspec.Struct, gc=False):
    id: int
    reference: str
    position: int
    held_out: bool
    content: int
    fields: str
    context: str | None
    group: str | None
    cluster: str | None
    tags: list[str]
    labels: dict[str, str]
    unconfirmed: list[str]
    # The case as its file gave it, empty cells and all, where it may have to be merged.
    given: str | None = None


def encode_case_row(case: Case, position: int) -> CaseRow:
    """Return the row of `case`, without empty values and with sorted keys, so equal cases give equal rows."""
    fields = _encode_json({name: text for name, text in sorted(case.fields.items()) if text}).decode()
    context = _encode_json(case.context).decode() if case.context else None
    labels = {check: label for check, label in sorted(case.labels.items()) if label}
    unconfirmed = sorted(labels.keys() & case.unconfirmed) if case.unconfirmed else []
    case_id = compute_case_id(case.reference)
    # Nobody could confirm the label of a held-out case.
    is_held_out = (
        compute_hash64(case.cluster) if case.cluster else case_id
    ) % HOLDOUT_MODULUS == 0 and not unconfirmed
    return CaseRow(
        case_id,
        case.reference,
        position,
        is_held_out,
        compute_hash64(fields + (context or "")),
        fields,
        context,
        case.group or None,
        case.cluster or None,
        case.tags or [],
        labels,
        unconfirmed,
    )


def decode_context(text: str | None) -> Context | None:
    return None if text is None else _decode_context(text)


def decode_case_row(row: tuple[Any, ...]) -> Case:
    reference, fields, context, group, cluster, tags, labels, unconfirmed = row
    return Case(
        reference=reference,
        fields=decode_fields(fields),
        labels=labels,
        context=decode_context(context),
        group=group,
        cluster=cluster,
        tags=tags or None,
        unconfirmed=unconfirmed or None,
    )
