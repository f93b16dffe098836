"""Maps each column of a test set file to its role."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from eval_pipeline.errors import format_suggestion
from eval_pipeline.test_sets import third_party_columns
from eval_pipeline.test_sets.cases import ANY_CHECK
from eval_pipeline.test_sets.formats.table import SourceFile, SourceTable, normalize_name

_LABEL_COLUMN = re.compile(r"expected(?:[-:._\s]\s*(.+))?", re.DOTALL)
_METADATA_COLUMNS = ("context", "group", "cluster", "tags", "unconfirmed")
_ANSWER_LIKE_NAME = re.compile(
    r"target|(.*[_ ])?(labels?|answers?)|outputs?|solution|gold|actual_output|expect.*"
)


@dataclass
class ColumnMapping:
    """Column names by role. A column without a role is ignored."""

    reference: str | None = None
    fields: list[str] = field(default_factory=list)
    # Check to column.
    labels: dict[str, str] = field(default_factory=dict)
    # The column that holds the bare label, or an object of labels by check.
    expected: str | None = None
    # Context, group, cluster, tags and unconfirmed, to column.
    metadata: dict[str, str] = field(default_factory=dict)
    # promptfoo's columns, whose meaning depends on each cell.
    promptfoo: list[str] = field(default_factory=list)
    # DeepEval joins the chunks of a context with `|`.
    has_pipe_separated_context: bool = False
    # A chat in `messages` may end with the expected reply, as in a fine-tuning file.
    chat_ends_with_label: bool = False


def is_reserved(name: str) -> bool:
    """Return whether a column called `name` would be read as something other than a field."""
    return not name or name in ("reference", *_METADATA_COLUMNS) or bool(_LABEL_COLUMN.fullmatch(name))


def normalize_deepeval_names(names: list[str], source: SourceFile) -> list[str]:
    """Return `names` with DeepEval's camelCase names converted to snake_case."""
    if "input" not in names or any(map(_LABEL_COLUMN.fullmatch, names)):
        return names
    snake_case_names = {
        name.replace("_", ""): name for name in third_party_columns.DEEPEVAL_COLUMNS if name not in names
    }
    return [name if name in source.specified_columns else snake_case_names.get(name, name) for name in names]


def map_columns(
    table: SourceTable, reference: str | None, expected: Mapping[str, str], source: SourceFile
) -> ColumnMapping:
    names, mapping = table.names, ColumnMapping()
    for check, column in expected.items():
        flag = f"--expected {column}" if check == ANY_CHECK else f"--expected {check}={column}"
        if not normalize_name(check):
            raise source.build_error(f"{flag} names no check. Write --expected CHECK=COLUMN.")
        _add_label(mapping, normalize_name(check), _find_column(column, names, flag, source), source)
    unmapped = [name for name in names if name not in mapping.labels.values()]
    if reference is not None:
        mapping.reference = _find_column(reference, names, f"--reference {reference}", source)
    else:
        mapping.reference = next((name for name in ("reference", "id") if name in unmapped), None)
    unmapped = [name for name in unmapped if name != mapping.reference]
    if "reference" in unmapped:
        raise source.build_error(
            f"the references come from {mapping.reference!r}, and a field cannot be named 'reference'. "
            "Rename that column, or pass --expected reference if it holds the answers."
        )

    # A file with native label columns is not a third-party format, whatever its other columns are.
    has_native_labels = any(
        _LABEL_COLUMN.fullmatch(name) and name not in third_party_columns.DEEPEVAL_LABELS for name in names
    )
    mapping.promptfoo = third_party_columns.find_promptfoo_columns(
        unmapped, nested=table.has_lists and not has_native_labels
    )
    unmapped = [name for name in unmapped if name not in mapping.promptfoo]
    if not (has_native_labels or mapping.promptfoo):
        unmapped = _map_third_party_columns(mapping, names, unmapped, source)
    for name in unmapped:
        if name in _METADATA_COLUMNS:
            mapping.metadata[name] = name
        elif name == "expected":
            mapping.expected = name
        elif label := _LABEL_COLUMN.fullmatch(name):
            _add_label(mapping, label[1] or ANY_CHECK, name, source)
        else:
            mapping.fields.append(name)
    _check_mapping(mapping, has_native_labels, source)
    return mapping


def _find_column(column: str, names: list[str], flag: str, source: SourceFile) -> str:
    if normalize_name(column) not in names:
        hint = format_suggestion(column, names, "columns")
        raise source.build_error(f"there is no column {column!r}, which {flag} names. {hint}")
    return normalize_name(column)


def _add_label(mapping: ColumnMapping, check: str, column: str, source: SourceFile) -> None:
    if mapping.labels.setdefault(check, column) != column:
        description = "the label" if check == ANY_CHECK else f"the label for {check!r}"
        raise source.build_error(
            f"both {mapping.labels[check]!r} and {column!r} give {description}. Remove or rename one."
        )


def _map_third_party_columns(
    mapping: ColumnMapping, names: list[str], unmapped: list[str], source: SourceFile
) -> list[str]:
    """Assign roles to third-party columns in `mapping`, and return the columns still unmapped."""
    answers = [
        name
        for name in third_party_columns.find_answer_columns(names, labelled=bool(mapping.labels))
        if name in unmapped
    ]
    for name in answers:
        check = name.removeprefix("expected_") if ANY_CHECK in mapping.labels else ANY_CHECK
        _add_label(mapping, check, name, source)
        description = "the label" if check == ANY_CHECK else f"the label for {check!r}"
        source.report_notice(f"read column {name} as {description}. If it is an input, rename it.")
    outputs = [name for name in third_party_columns.find_output_columns(names) if name in unmapped]
    mapped = answers + outputs
    if "retrieval_context" in outputs and "context" not in names:
        outputs.remove("retrieval_context")
        mapping.metadata["context"] = "retrieval_context"
        source.report_notice("read column retrieval_context as the context.")
    if outputs:
        source.report_notice(f"left out what an earlier run produced: {', '.join(outputs)}.")
    mapping.has_pipe_separated_context = third_party_columns.is_deepeval(names)
    mapping.chat_ends_with_label = "messages" in unmapped and not mapping.labels
    return [name for name in unmapped if name not in mapped]


def _check_mapping(mapping: ColumnMapping, has_native_labels: bool, source: SourceFile) -> None:
    if not (
        mapping.reference or mapping.fields or "context" in mapping.metadata or "vars" in mapping.promptfoo
    ):
        raise source.build_error(
            "no column holds an input or a reference, so the cases cannot be told apart. "
            "Add a column such as text or reference."
        )
    if mapping.promptfoo:
        third_party_columns.report_promptfoo_columns(mapping.promptfoo, source)
    if mapping.reference == "reference" and "id" in mapping.fields:
        source.report_notice(
            "read column reference as the references and id as a field. "
            "If reference holds the answers, pass --expected reference."
        )
    elif (
        mapping.reference == "reference"
        and "user_input" in mapping.fields
        and not (has_native_labels or mapping.labels)
    ):
        source.report_notice(
            "read column reference as the cases' names. If it holds the answers, pass --expected reference."
        )
    for name in mapping.fields:
        if _ANSWER_LIKE_NAME.fullmatch(name) and (name.startswith("expect") or not has_native_labels):
            source.report_notice(
                f"column {name} is a field, which the target can see. "
                f"If it holds the answers, pass --expected {shlex.quote(name)}."
            )
