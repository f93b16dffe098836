"""The `openai` kind: any server with OpenAI's chat completions."""

from collections.abc import Mapping
from typing import Any

from eval_pipeline.plans.messages import Message
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import OpenAITarget
from eval_pipeline.targets.http.chat import ChatClient, extract_text, serialize_tool
from eval_pipeline.targets.http.connection import JsonResponse
from eval_pipeline.targets.http.logprobs import compute_answer_probabilities
from eval_pipeline.targets.protocol import TargetReply, TargetRequest
from eval_pipeline.targets.reply_parts import read_tool_calls, strip_reasoning
from eval_pipeline.targets.values import get_nested, to_text


class OpenAIClient(ChatClient):
    def __init__(self, spec: OpenAITarget, questions: Mapping[str, Question]) -> None:
        query = {"api-version": spec.api_version} if spec.api_version else {}
        is_azure = bool(query) or "api-version=" in spec.base_url
        super().__init__(
            spec, "/chat/completions", query=query, key_header="api-key" if is_azure else "Authorization"
        )
        self._questions = questions if spec.logprobs else {}
        self._settings = {"max_tokens": spec.max_tokens, "max_completion_tokens": spec.max_completion_tokens}
        if spec.logprobs:
            self._settings |= {"logprobs": True, "top_logprobs": spec.top_logprobs}

    def _build_body(self, request: TargetRequest, schema: dict[str, Any] | None) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": [_serialize_message(message) for message in request.messages]}
        if schema is not None:
            json_schema = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": serialize_tool(tool, "parameters")} for tool in request.tools
            ]
        return body | self._settings

    def _parse_response(self, response: JsonResponse, reply: TargetReply) -> Any:
        choice = get_nested(response.data, "choices", 0)
        stop_reason = get_nested(choice, "finish_reason")
        if get_nested(choice, "error") or stop_reason == "error":
            # OpenRouter reports a provider's failure in mid-reply here.
            error_body = {
                "error": choice.get("error") or "the provider failed",
                "usage": response.data.get("usage"),
            }
            raise self._connection.build_provider_error(response._replace(data=error_body))
        message = get_nested(choice, "message")
        if not isinstance(message, dict):
            if stop_reason == "content_filter":
                return stop_reason
            raise ValueError("it has no 'choices[0].message'")
        reply.output = strip_reasoning(extract_text(message.get("content")))
        reply.tool_calls = read_tool_calls(message.get("tool_calls"))
        if message.get("refusal") and not reply.output:
            reply.output = to_text(message["refusal"])
            return "refusal"
        if self._questions:
            tokens = get_nested(choice, "logprobs", "content")
            reply.probabilities = compute_answer_probabilities(self._questions, reply.output, tokens)
        return stop_reason


def _serialize_message(message: Message) -> dict[str, Any]:
    payload: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        payload["content"] = message.content or None
        payload["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": to_text(call.arguments)},
            }
            for call in message.tool_calls
        ]
    if message.role == "tool":
        payload["tool_call_id"] = message.tool_call_id
    return payload
