"""Validates a set's labels for a version: which can be parsed, and whether any leaks to the target."""

import re
from typing import NamedTuple

from eval_pipeline.analysis.runs.scoring import build_parse_label_sql
from eval_pipeline.metrics.building import find_label_error
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.plans.questions import ChoiceQuestion, YesNoQuestion, normalize_label
from eval_pipeline.plans.versions import Version
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets.case_rows import decode_fields
from eval_pipeline.store.test_sets.revisions import Revision, build_label_lookup_sql, build_labelled_sql

_SAMPLE_SIZE = 500
_MIN_MATCH_FRACTION = 0.95
_LABEL_NAME_PATTERN = re.compile(r"label|gold|truth|expected")
_LABEL_LIKE_PATTERN = re.compile(
    rf"{_LABEL_NAME_PATTERN.pattern}|answer|categor|class|intent|target|correct|solution"
)


class LabelValidation(NamedTuple):
    readable: int
    unreadable: int
    # (label, reference) pairs of visible cases.
    examples: list[tuple[str, str]]


def validate_labels(
    store: Store, db: DatabaseSession, version: Version, revision: Revision
) -> dict[str, LabelValidation]:
    """Return a validation result for each check that needs labels."""
    plan, cases = version.plan, build_labelled_sql(store, revision)
    raw_labels = {
        check: build_label_lookup_sql(plan.get_label_keys(check))
        for check in plan.checks
        if plan.get_label_keys(check)
    }
    if not raw_labels:
        return {}
    parsed_labels = {
        check: build_parse_label_sql(plan.questions[check], label) if check in plan.questions else label
        for check, label in raw_labels.items()
    }
    counts = db.fetch_row(
        "SELECT "
        f"{', '.join(f'(count({parsed_labels[c]}), count({raw_labels[c]}))' for c in raw_labels)} "
        f"FROM {cases}"
    )
    validations = {}
    for (check, label), (readable, labelled) in zip(raw_labels.items(), counts, strict=True):
        examples, unreadable_filter = [], f"{parsed_labels[check]} IS NULL"
        if check in plan.metrics and not _has_readable_label(db, plan.metrics[check], label, cases):
            readable, unreadable_filter = 0, "true"
        if labelled > readable:
            examples = db.fetch_rows(
                f"SELECT left({label}, 60), min(reference) FROM {cases} "
                f"WHERE {label} IS NOT NULL AND {unreadable_filter} AND NOT held_out "
                "GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 3"
            )
        validations[check] = LabelValidation(readable, labelled - readable, examples)
    return validations


def _has_readable_label(db: DatabaseSession, spec: MetricSpec, label: str, cases: str) -> bool:
    # How a label is split among turns is known only after the conversation has run.
    if spec.per_turn:
        return True
    rows = db.stream_rows(f"SELECT {label} FROM {cases} WHERE {label} IS NOT NULL")
    return any(find_label_error(spec, text) is None for (text,) in rows)


class LabelLeak(NamedTuple):
    field: str
    check: str


def find_label_leak(
    store: Store,
    db: DatabaseSession,
    version: Version,
    revision: Revision,
    sent: set[str],
    validations: dict[str, LabelValidation],
) -> LabelLeak | None:
    """Return a field in `sent` whose name and values indicate that it is a check's label."""
    plan = version.plan
    # A set's only field is its input, whatever it looks like.
    if not validations or not sent or len(revision.layout.fields) < 2:
        return None
    labels = ", ".join(build_label_lookup_sql(plan.get_label_keys(check)) for check in validations)
    sample_filter = f"id <= {min(2**64 - 1, 2**64 * _SAMPLE_SIZE // revision.cases)}::UBIGINT"
    rows = db.stream_rows(
        f"SELECT fields, {labels} FROM {build_labelled_sql(store, revision)} WHERE {sample_filter}"
    )
    sample = [
        ({k: normalize_label(v) for k, v in decode_fields(row[0]).items() if len(v) < 2000}, row[1:])
        for row in rows
    ]
    for index, (check, validation) in enumerate(validations.items()):
        question = plan.questions.get(check)
        spellings = question.spellings if question else {}
        for field in sorted(sent):
            names_check = check.lower() in re.split(r"[\W_]+", field) or field == check.lower()
            suspect = names_check or bool(_LABEL_LIKE_PATTERN.search(field))
            cells = [
                (fields[field], normalize_label(case_labels[index] or ""))
                for fields, case_labels in sample
                if field in fields
            ]
            if validation.readable:
                matches = [
                    spellings.get(cell, cell) == spellings.get(label, label) for cell, label in cells if label
                ]
                # A few values can match by chance, so an ambiguous name or a Yes/No needs more matches.
                has_label_name = _LABEL_NAME_PATTERN.search(field) and not isinstance(question, YesNoQuestion)
                min_matches = 1 if field == check.lower() else 2 if has_label_name else 10
                leaks = suspect and len(matches) >= min_matches and _is_mostly_true(matches)
            elif question:
                leaks = (names_check or isinstance(question, ChoiceQuestion)) and _is_mostly_true(
                    [cell in spellings for cell, _ in cells]
                )
            else:
                leaks = field == check.lower()
            if leaks:
                return LabelLeak(field, check)
    return None


def _is_mostly_true(values: list[bool]) -> bool:
    return bool(values) and sum(values) >= _MIN_MATCH_FRACTION * len(values)
