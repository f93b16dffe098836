"""The base client of the `openai` and `anthropic` kinds."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode, urlsplit, urlunsplit

from eval_pipeline.plans.messages import ToolDefinition
from eval_pipeline.plans.secrets import SecretRedactor
from eval_pipeline.plans.target_specs import ChatTarget
from eval_pipeline.targets.http.connection import HttpConnection, JsonResponse, ProviderError
from eval_pipeline.targets.protocol import CallError, ErrorKind, TargetReply, TargetRequest
from eval_pipeline.targets.reply_parts import read_usage, require_output
from eval_pipeline.targets.values import get_nested, to_json

_SCHEMA_ERROR = re.compile(
    r"response[_ ]format|output_config|schema|structured.output|grammar|json.mode", re.I
)
_TRUNCATED_MESSAGE = "The reply was cut off at the token limit. Raise 'max_tokens'."
_STOP_REASON_ERRORS = {
    "length": _TRUNCATED_MESSAGE,
    "max_tokens": _TRUNCATED_MESSAGE,
    "model_context_window_exceeded": "The reply was cut off at the end of the model's context window.",
    "content_filter": "The reply was cut off by the provider's content filter.",
    "refusal": "The model refused to answer.",
    "pause_turn": "The model paused before it finished.",
    "schema_enforcement_failed": "The reply was cut off because it could not follow the schema.",
}

# The schemas that each endpoint rejected. Module-level, so that later batches do not retry them.
_rejected_schemas: dict[tuple[str, str], set[str]] = {}


class ChatClient(ABC):
    def __init__(
        self,
        spec: ChatTarget,
        path: str,
        *,
        headers: Mapping[str, str] = {},
        query: Mapping[str, str] = {},
        key_header: str = "Authorization",
    ) -> None:
        self._spec = spec
        self._endpoint = spec.endpoint
        url_parts = urlsplit(spec.base_url)
        full_query = "&".join(filter(None, (url_parts.query, urlencode(query))))
        url = urlunsplit(url_parts._replace(path=urlsplit(spec.endpoint[0]).path + path, query=full_query))
        auth_headers = {}
        if variable := spec.key_variable:
            name = spec.api_key_header or key_header
            auth_headers[name] = ("Bearer " if name.lower() == "authorization" else "") + f"${{{variable}}}"
        self._connection = HttpConnection(url, {**headers, **auth_headers, **spec.headers}, SecretRedactor())

    @abstractmethod
    def _build_body(self, request: TargetRequest, schema: dict[str, Any] | None) -> dict[str, Any]:
        """Return the request body in the provider's format. Keys whose value is None are not sent."""

    @abstractmethod
    def _parse_response(self, response: JsonResponse, reply: TargetReply) -> Any:
        """Populate `reply` and return the stop reason. Raise ValueError for an unexpected format."""

    def prepare_request(self, request: TargetRequest) -> str:
        return self._encode_request(request, request.schema if self._spec.structured_output else None)

    def _encode_request(self, request: TargetRequest, schema: dict[str, Any] | None) -> str:
        body = {"model": self._spec.model, "temperature": self._spec.temperature} | self._build_body(
            request, schema
        )
        for name, value in self._spec.params.items():
            both_objects = isinstance(value, dict) and isinstance(body.get(name), dict)
            # Anthropic's `output_config` holds other settings beside the schema.
            body[name] = body[name] | value if both_objects and name == "output_config" else value
        return to_json({name: value for name, value in body.items() if value is not None})

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        if request.schema is None or not self._spec.structured_output:
            return self._build_reply(await self._post_body(prepared))
        rejected = _rejected_schemas.setdefault(self._endpoint, set())
        if not rejected or to_json(request.schema) not in rejected:
            try:
                response = await self._post_body(prepared)
            except ProviderError as error:
                if error.fault is ErrorKind.RATE_LIMIT or not _SCHEMA_ERROR.search(error.search_text):
                    raise
            else:
                return self._build_reply(response)
        response = await self._post_body(self._encode_request(request, None))
        # Only now is it certain that the schema was the cause.
        rejected.add(to_json(request.schema))
        return self._build_reply(response, {"sent_without_schema": True})

    async def _post_body(self, body: str) -> JsonResponse:
        response = await self._connection.send_json(body)
        if get_nested(response.data, "error") or get_nested(response.data, 0, "error"):
            raise self._connection.build_provider_error(response)
        return response

    def _build_reply(self, response: JsonResponse, extra: dict[str, Any] | None = None) -> TargetReply:
        model = get_nested(response.data, "model")
        reply = TargetReply(
            output="",
            raw=response.text,
            model=model if isinstance(model, str) and model else None,
            status=response.status,
            usage=read_usage(get_nested(response.data, "usage")),
            extra=extra,
        )
        try:
            stop_reason = self._parse_response(response, reply)
        except ValueError as error:
            raise self._connection.build_malformed_error(response, f"cannot be read: {error}") from None
        if isinstance(stop_reason, str) and stop_reason in _STOP_REASON_ERRORS:
            raise CallError(_STOP_REASON_ERRORS[stop_reason], reply=reply)
        return require_output(reply)

    async def aclose(self) -> None:
        await self._connection.aclose()


def extract_text(content: Any) -> str:
    """Return the text of `content`, a string or a list of blocks. Skip reasoning and tool calls."""
    if isinstance(content, list):
        return "".join(
            extract_text(block.get("text")) for block in content if get_nested(block, "type") == "text"
        )
    if content is None or isinstance(content, str):
        return content or ""
    raise ValueError("its 'content' is not text")


def serialize_tool(tool: ToolDefinition, schema_key: str) -> dict[str, Any]:
    # Providers require an object schema even for a tool without arguments.
    schema = {"type": "object", "properties": {}} | tool.parameters
    return {"name": tool.name, "description": tool.description, schema_key: schema}
