"""The body of an `http` target: JSON whose strings are templates.

Each string is rendered separately and then encoded, so case data can neither break the JSON nor be executed.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from eval_pipeline.plans.templates import find_free_variables
from eval_pipeline.plans.url_validation import ENV_REFERENCE

_ENVIRONMENT = "_environment"
_SINGLE_EXPRESSION = re.compile(r"\{\{[-+]?((?:(?!\}\}|\{\{).)*?)-?\}\}\Z", re.S)

BodyRenderer = Callable[[dict[str, Any]], Any]


def _format_value(value: Any) -> Any:
    """Format an interpolated `value`: a list of strings as paragraphs, other lists and dicts as JSON."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


_JINJA = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, keep_trailing_newline=True, finalize=_format_value
)


class BodyTemplate:
    def __init__(self, body: Any) -> None:
        """Compile `body`. Raise ValueError if one of its strings is not a valid template."""
        self.variables: set[str] = set()
        self.environment_names: set[str] = set()
        self._render = self._compile_value(body)

    def render_body(self, values: Mapping[str, Any], environment: Mapping[str, str]) -> Any:
        """Render the body. `values` has lower-case keys; template variables are case-insensitive."""
        variables = {name: values[name.lower()] for name in self.variables if name.lower() in values}
        return self._render(variables | {_ENVIRONMENT: environment})

    def _compile_value(self, value: Any) -> BodyRenderer:
        if isinstance(value, dict):
            members = {key: self._compile_value(item) for key, item in value.items()}
            return lambda values: {key: render(values) for key, render in members.items()}
        if isinstance(value, list):
            items = [self._compile_value(item) for item in value]
            return lambda values: [render(values) for render in items]
        if not isinstance(value, str) or "{" not in value:
            return lambda _: value
        try:
            return self._compile_text(value)
        except TemplateSyntaxError as error:
            raise ValueError(f"{value!r:.60} is not a valid template: {error.message}") from None

    def _compile_text(self, text: str) -> BodyRenderer:
        self.environment_names.update(ENV_REFERENCE.findall(text))
        text = ENV_REFERENCE.sub(rf"{{{{ {_ENVIRONMENT}['\1'] }}}}", text)
        self.variables |= find_free_variables(text) - {_ENVIRONMENT}
        if match := _SINGLE_EXPRESSION.match(text):
            # A lone expression keeps its type, so that a list of messages stays a list.
            expression = _JINJA.compile_expression(match[1], undefined_to_none=False)
            return lambda values: _require_defined(expression(values))
        return _JINJA.from_string(text).render


def _require_defined(value: Any) -> Any:
    # A strict Undefined raises when it is printed, and says what was missing.
    return str(value) if isinstance(value, Undefined) else value
