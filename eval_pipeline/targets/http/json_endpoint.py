"""The `http` kind: any endpoint that accepts and returns JSON."""

from collections.abc import Mapping
from typing import Any

import jmespath
import msgspec

from eval_pipeline.function_worker.fields import Fields
from eval_pipeline.function_worker.json_values import to_json_value
from eval_pipeline.plans.body_template import BodyTemplate
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.secrets import SecretRedactor
from eval_pipeline.plans.target_specs import HttpTarget
from eval_pipeline.plans.templates import to_variable_name
from eval_pipeline.targets.http.connection import HttpConnection
from eval_pipeline.targets.protocol import CallError, ErrorKind, TargetReply, TargetRequest
from eval_pipeline.targets.results import build_case_input, get_reply_parts, populate_reply
from eval_pipeline.targets.values import MAX_DETAIL_LENGTH, get_nested, to_json

_REPLY_PATH_KEYS = ("output", "context", "tool_calls", "usage", "extra")


class JsonEndpointClient:
    def __init__(self, spec: HttpTarget, questions: Mapping[str, Question]) -> None:
        self._spec = spec
        self._questions = questions
        self._secrets = SecretRedactor()
        self._template = None if spec.body is None else BodyTemplate(spec.body)
        names = sorted(self._template.environment_names) if self._template else []
        self._environment = {name: self._secrets.read_variable(name) for name in names}
        self._references = {name: f"${{{name}}}" for name in names}
        self._paths = {
            part: jmespath.compile(path) for part in _REPLY_PATH_KEYS if (path := getattr(spec, part))
        }
        self._connection = HttpConnection(spec.url, spec.headers, self._secrets, spec.method)

    def prepare_request(self, request: TargetRequest) -> str:
        try:
            return self._build_body(request, self._references)
        except CallError:
            return ""  # Nothing can be sent, and `send_request` reports the error.

    def _build_body(self, request: TargetRequest, environment: Mapping[str, str]) -> str:
        if self._template is None:
            return to_json(build_case_input(request, self._questions))
        values: dict[str, Any] = {
            to_variable_name(name): text for name, text in request.fields.items()
        } | request.fields
        values |= {
            "fields": Fields(request.fields),
            "context": request.context or "",
            "prompt": request.messages[-1].content if request.messages else "",
            "messages": msgspec.to_builtins(request.messages),
            "tools": msgspec.to_builtins(request.tools) or request.fields.get("tools", []),
        }
        try:
            return to_json(to_json_value(self._template.render_body(values, environment)))
        except Exception as error:  # A template's expressions can raise anything.
            detail = to_json_value(self._secrets.redact_error(str(error)))[:MAX_DETAIL_LENGTH]
            raise CallError("The body template cannot be filled in for this case.", detail) from None

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        body = (
            prepared if prepared and not self._environment else self._build_body(request, self._environment)
        )
        response = await self._connection.send_json(body)
        parts = self._extract_parts(response.data)
        if get_nested(response.data, "error") and not self._has_answer(parts, response.data):
            raise self._connection.build_provider_error(response)
        if parts is None:
            raise self._connection.build_malformed_error(
                response, "does not fit the plan's paths", ErrorKind.CASE
            )
        if self._spec.output and parts["output"] is None and not parts.get("tool_calls"):
            raise self._connection.build_malformed_error(
                response, f"has nothing at {self._spec.output!r}", ErrorKind.CASE
            )
        return populate_reply(
            parts, self._questions, TargetReply(output="", raw=response.text, status=response.status)
        )

    def _extract_parts(self, data: Any) -> dict[str, Any] | None:
        try:
            parts = {part: path.search(data) for part, path in self._paths.items()}
            return dict(
                to_json_value(parts if "output" in parts else get_reply_parts(data, self._questions) | parts)
            )
        except ValueError, TypeError, RecursionError:
            return None

    def _has_answer(self, parts: dict[str, Any] | None, data: Any) -> bool:
        """Return whether a response with an `error` key also contains an answer."""
        output = get_nested(parts, "output")
        if output == data:
            return "error" in self._questions
        values = output.values() if isinstance(output, dict) else [output]
        return any(value not in (None, "") for value in values)

    async def aclose(self) -> None:
        await self._connection.aclose()
