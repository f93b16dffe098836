"""A plan's templates. They run in Jinja's sandbox, and a case's text is only ever a value in them."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from jinja2 import StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from eval_pipeline.test_sets.cases import Context, list_chunks

CONTEXT = "context"

_environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_without_globals = ImmutableSandboxedEnvironment()
_without_globals.globals.clear()


class _ChunkList(list[str]):
    """A list of chunks that renders as paragraphs."""

    def __str__(self) -> str:
        return "\n\n".join(self)


def find_free_variables(source: str) -> set[str]:
    """Return the undeclared variables. A Jinja global such as `range` counts as one unless it is called."""
    tree = _without_globals.parse(source)
    called = {call.node.name for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)}
    return meta.find_undeclared_variables(tree) - (called & _environment.globals.keys())


@cache
def find_template_variables(source: str) -> frozenset[str]:
    try:
        return frozenset(find_free_variables(source))
    except TemplateSyntaxError as error:
        raise ValueError(
            f"line {error.lineno} of the template is not valid: {error.message} "
            "Write a field as {{ name }}, and put literal braces inside {% raw %} and {% endraw %}."
        ) from None


def to_variable_name(field: str) -> str:
    """Return the template variable for `field`: `Customer message` becomes `customer_message`."""
    return re.sub(r"\W+", "_", field.lower()).strip("_")


class PromptTemplate:
    def __init__(self, source: str, fields: Sequence[str]) -> None:
        by_variable = {to_variable_name(field): field for field in fields} | {
            field: field for field in fields
        }
        variables = find_template_variables(source) - {CONTEXT}
        self.fields = {name: by_variable[name.lower()] for name in variables if name.lower() in by_variable}
        self.unknown = sorted(variables - set(self.fields))
        self.uses_context = CONTEXT in find_template_variables(source)
        self._template = _environment.from_string(source)
        self._constant = None if find_template_variables(source) or "{" in source else source

    def render(self, fields: Mapping[str, str], context: Context | None) -> str:
        if self._constant is not None:
            return self._constant
        values = {name: fields[field] for name, field in self.fields.items()}
        return self._template.render(values, context=_ChunkList(list_chunks(context)))
