"""Builds a case from one row."""

from typing import Any

from eval_pipeline.test_sets.cases import ANY_CHECK, Case, Context
from eval_pipeline.test_sets.columns import ColumnMapping
from eval_pipeline.test_sets.formats.cells import parse_context_cell, parse_tags_cell
from eval_pipeline.test_sets.formats.json_values import InvalidValueError, to_cell_text
from eval_pipeline.test_sets.formats.table import ABSENT, SourceTable, normalize_name, quote_value
from eval_pipeline.test_sets.third_party_columns import add_promptfoo_cell, move_last_reply_to_label

REFERENCE_HINT = (
    "If this column does not identify the cases, name one that does with --reference; "
    "if it holds answers, name it with --expected."
)


class CaseBuilder:
    def __init__(self, table: SourceTable, mapping: ColumnMapping) -> None:
        get_index = table.names.index
        self._has_lists = table.has_lists
        self._has_pipe_separated_context = mapping.has_pipe_separated_context
        self._reference = get_index(mapping.reference) if mapping.reference else None
        self._fields = [(name, get_index(name)) for name in mapping.fields]
        self._labels = [(check, get_index(name)) for check, name in mapping.labels.items()]
        self._metadata = [(role, get_index(name)) for role, name in mapping.metadata.items()]
        self._promptfoo = [(name, get_index(name)) for name in sorted(mapping.promptfoo)]
        self._expected = get_index(mapping.expected) if mapping.expected else None
        self._chat = get_index("messages") if mapping.chat_ends_with_label else None
        self.extracted_reply_count = 0

    def build_case(self, cells: list[Any]) -> Case:
        # Loops and inline type tests, because this runs for each of a million rows.
        fields: dict[str, str] = {}
        labels: dict[str, str] = {}
        for name, index in self._fields:
            if (cell := cells[index]) is not ABSENT:
                fields[name] = cell if type(cell) is str else to_cell_text(cell)
        for check, index in self._labels:
            if (cell := cells[index]) is not ABSENT:
                labels[check] = cell.strip() if type(cell) is str else to_cell_text(cell)
        if self._expected is not None and (cell := cells[self._expected]) is not ABSENT:
            if type(cell) is str and not labels:
                labels[ANY_CHECK] = cell.strip()
            else:
                _add_labels(labels, cell if isinstance(cell, dict) else {ANY_CHECK: cell})
        reference = "" if self._reference is None else cells[self._reference]
        if type(reference) is not str:
            if isinstance(reference, list | dict):
                raise InvalidValueError(f"a list or an object cannot be a reference. {REFERENCE_HINT}")
            reference = "" if reference is ABSENT else to_cell_text(reference)
        case = Case(reference=reference.strip(), fields=fields, labels=labels)
        for role, index in self._metadata:
            if cells[index] is not ABSENT:
                setattr(case, role, self._parse_metadata(role, cells[index]))
        for name, index in self._promptfoo:
            if cells[index] is not ABSENT:
                add_promptfoo_cell(case, name, cells[index])
        if self._chat is not None:
            self.extracted_reply_count += move_last_reply_to_label(case, cells[self._chat])
        return case

    def _parse_metadata(self, role: str, cell: Any) -> Context:
        if role in ("group", "cluster"):
            return to_cell_text(cell).strip()
        if role == "context":
            return (
                list(map(to_cell_text, cell))
                if isinstance(cell, list)
                else self._parse_context(to_cell_text(cell))
            )
        items = (
            filter(None, map(to_cell_text, cell))
            if isinstance(cell, list)
            else parse_tags_cell(to_cell_text(cell))
        )
        return list(items if role == "tags" else map(normalize_name, items))

    def _parse_context(self, text: str) -> Context:
        if self._has_lists:
            return text
        context = parse_context_cell(text)
        return text.split("|") if self._has_pipe_separated_context and text and context == text else context


def _add_labels(labels: dict[str, str], labels_by_check: dict[str, Any]) -> None:
    for key, value in labels_by_check.items():
        check, label = normalize_name(key), to_cell_text(value).strip()
        if not check or "\0" in check:
            raise InvalidValueError(f"{quote_value(key)} in expected cannot name a check. Rename it.")
        if not labels.get(check):
            labels[check] = label
        elif label and label != labels[check]:
            raise InvalidValueError(
                f"{quote_value(check)} has two labels, {quote_value(labels[check])} and "
                f"{quote_value(label)}. Keep one of them."
            )
