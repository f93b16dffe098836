"""The columns that Inspect, DeepEval, promptfoo and OpenAI Evals use.

`target` or `answer` can as well be an input, so each counts only beside that tool's input column.
"""

import re
from typing import Any

from eval_pipeline.test_sets.cases import ANY_CHECK, Case
from eval_pipeline.test_sets.formats.json_values import InvalidValueError, to_cell_text
from eval_pipeline.test_sets.formats.table import SourceFile, normalize_name, quote_value

DEEPEVAL_LABELS = ("expected_output", "expected_outcome", "expected_tools")
_DEEPEVAL_OUTPUTS = ("actual_output", "tools_called", "retrieval_context")
DEEPEVAL_COLUMNS = DEEPEVAL_LABELS + _DEEPEVAL_OUTPUTS

# These names never denote an input, regardless of the other columns.
_ANSWER_COLUMN = re.compile(r"ground[_ ]?truths?|(correct|reference|gold|ideal|true)[_ ]?(answer|label)s?")
_ASSERTION_COLUMN = re.compile(r"__expected\d*")
_SETTING_COLUMN = re.compile(r"__(description|prefix|suffix|metric|threshold|metadata|config:.*)")
_RESERVED_FIELD = re.compile(r"|reference|group|cluster|tags|unconfirmed|expected([-:._\s].*)?|__.*", re.S)
_ASSERTION = re.compile(
    r"""((?:not-)?(?:equals|i?contains(?:-[a-z-]+)?|is-(?:json|sql|xml|html|refusal|valid-[a-z-]+)
    |starts-with|regex|similar|llm-rubric|grade|g-eval|factuality|model-graded-[a-z]+|answer-relevance
    |context-[a-z]+|javascript|fn|eval|python|webhook|levenshtein|rouge-n|bleu|latency|cost|perplexity
    |classifier|moderation))(?:\([\d.]+\))?(?::(.*))?""",
    re.VERBOSE | re.DOTALL,
)
_TEST_KEYS = {"vars", "assert", "description", "metadata", "options", "threshold"}
_ASSERTION_ALIASES = {"equals": ANY_CHECK, "grade": "llm_rubric", "fn": "javascript", "eval": "javascript"}


def find_answer_columns(names: list[str], *, labelled: bool) -> list[str]:
    """Return the columns in `names` that hold expected answers, the primary one first."""
    columns = ["expected_output", "ideal"] if "input" in names or "inputs" in names else ["ideal"]
    if "input" in names and "target" in names and not any(name in names for name in columns):
        columns = ["target", "label", "answer"]
    if "scenario" in names or "turns" in names:
        columns.append("expected_outcome")
    columns = [name for name in columns if name in names] + list(filter(_ANSWER_COLUMN.fullmatch, names))
    # If another label exists, `answer` is more likely the input being judged.
    if not (columns or labelled) and "answer" in names and ("question" in names or "input" in names):
        return ["answer"]
    return columns


def find_output_columns(names: list[str]) -> list[str]:
    """Return the columns in `names` that hold a model's earlier output."""
    columns = list(_DEEPEVAL_OUTPUTS) if is_deepeval(names) else []
    return [*columns, "completion"] if "ideal" in names and "input" in names else columns


def is_deepeval(names: list[str]) -> bool:
    if "input" in names:
        return any(name in names for name in _DEEPEVAL_OUTPUTS)
    return "scenario" in names and "expected_outcome" in names


def move_last_reply_to_label(case: Case, chat: Any) -> bool:
    """Move the final assistant reply of `chat` to the label, so that it is not sent to the target."""
    last_message = chat[-1] if isinstance(chat, list) and len(chat) > 1 else None
    if not isinstance(last_message, dict) or last_message.get("role") != "assistant":
        return False
    case.fields["messages"] = to_cell_text(chat[:-1])
    case.labels[ANY_CHECK] = to_cell_text(
        last_message.get("content") or last_message.get("tool_calls")
    ).strip()
    return True


def find_promptfoo_columns(names: list[str], *, nested: bool) -> list[str]:
    """Return promptfoo's columns. `nested` enables the JSON form: objects with `vars` and `assert`."""
    nested = nested and "vars" in names and ("assert" in names or set(names) <= _TEST_KEYS)
    return [
        name
        for name in names
        if _ASSERTION_COLUMN.fullmatch(name)
        or _SETTING_COLUMN.fullmatch(name)
        or name.startswith("__metadata:")
        or (nested and name in _TEST_KEYS)
    ]


def report_promptfoo_columns(columns: list[str], source: SourceFile) -> None:
    assertions = [name for name in columns if name == "assert" or _ASSERTION_COLUMN.fullmatch(name)]
    tags = [name for name in columns if name.startswith("__metadata:")]
    if assertions:
        source.report_notice(
            f"read {', '.join(assertions)} as labels, each for a check named after its assertion."
        )
    if tags:
        source.report_notice(f"read {', '.join(tags)} as tags.")
    if setting_columns := [name for name in columns if name not in (*assertions, *tags, "vars")]:
        source.report_notice(f"left out promptfoo's settings: {', '.join(setting_columns)}.")


def add_promptfoo_cell(case: Case, column: str, cell: Any) -> None:
    if column == "vars":
        _add_variables(case, cell or {})
    elif column == "assert":
        for item in cell or []:
            if not (isinstance(item, dict) and isinstance(item.get("type"), str)):
                raise InvalidValueError(
                    "assert must be a JSON list of objects that each have a type. Correct it."
                )
            _add_assertion(case, normalize_name(item["type"]), to_cell_text(item.get("value")))
    elif column.startswith("__metadata:"):
        key, text = column.removeprefix("__metadata:"), to_cell_text(cell)
        parts = re.split(r"(?<!\\),", text) if key.endswith("[]") else [text]
        prefix = "" if key == "tags[]" else key.removesuffix("[]") + ":"
        values = [part.replace("\\,", ",").strip() for part in parts]
        case.tags = (case.tags or []) + [prefix + value for value in values if value]
    elif _ASSERTION_COLUMN.fullmatch(column) and (text := to_cell_text(cell).strip()):
        match = _ASSERTION.fullmatch(text)
        if match and (match[2] is not None or "-" in match[1]):
            _add_assertion(case, match[1], match[2] or "")
        else:
            _add_assertion(case, "equals", text)


def _add_variables(case: Case, variables: Any) -> None:
    if not isinstance(variables, dict):
        raise InvalidValueError("vars must be a JSON object of names and values. Correct it.")
    for key, value in variables.items():
        if (name := normalize_name(key)) == "context":
            case.context = list(map(to_cell_text, value)) if isinstance(value, list) else to_cell_text(value)
        elif name in case.fields or _RESERVED_FIELD.fullmatch(name):
            raise InvalidValueError(
                f"the variable {quote_value(key)} cannot be a field of that name. Rename it."
            )
        else:
            case.fields[name] = to_cell_text(value)


def _add_assertion(case: Case, assertion_type: str, value: str) -> None:
    check, count = _ASSERTION_ALIASES.get(assertion_type, assertion_type.replace("-", "_")), 1
    while case.labels.get(check):
        count += 1
        check = f"{assertion_type.replace('-', '_')}_{count}"
    # An assertion such as is-json has no value, but an empty label would mean "not checked".
    case.labels[check] = value.strip() or ("" if assertion_type == "equals" else assertion_type)
