"""The tools that a target may call: the plan's, and those in a case's `tools` field."""

from collections.abc import Mapping
from typing import Any

import msgspec

from eval_pipeline.function_worker.json_values import to_json_value
from eval_pipeline.plans.messages import ToolCall, ToolDefinition
from eval_pipeline.plans.mode_fields import TOOLS
from eval_pipeline.plans.versions import Version
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.runtime.worker_pool import FunctionError
from eval_pipeline.targets.protocol import CallError
from eval_pipeline.targets.values import to_json, to_text


class _CaseTool(msgspec.Struct):
    """A case is data, so its tools can have fixed results but never run code."""

    name: str = ""
    description: str = ""
    parameters: dict[str, Any] = {}
    result: Any = None
    # Anthropic's name for the parameters.
    input_schema: dict[str, Any] = {}
    # OpenAI's form wraps the definition.
    function: _CaseTool | None = None


class ToolRegistry:
    def __init__(self, version: Version, session: Session) -> None:
        self._session = session
        self._is_enabled = version.plan.is_multi_step
        tools = version.plan.tools
        self._plan_tools = {
            name: _CaseTool(name, tool.description, tool.parameters, tool.result)
            for name, tool in tools.items()
        }
        self._functions = {name: tool.function for name, tool in tools.items() if tool.function}

    def get_case_tools(self, fields: Mapping[str, str]) -> CaseTools | None:
        if not self._is_enabled:
            return None
        tools, functions = dict(self._plan_tools), dict(self._functions)
        try:
            for entry in msgspec.json.decode(fields.get(TOOLS) or "[]", type=list[_CaseTool]):
                tool = entry.function or entry
                if not tool.name:
                    raise msgspec.ValidationError("A tool has no 'name'")
                result = tool.result if entry.result is None else entry.result
                parameters = tool.parameters or tool.input_schema
                tools[tool.name] = _CaseTool(tool.name, tool.description, parameters, result)
                functions.pop(tool.name, None)
        except msgspec.DecodeError as error:
            raise CallError(
                f"The {TOOLS!r} field must be a JSON list of tool definitions.", str(error)
            ) from None
        return CaseTools(tools, functions, self._session) if tools else None


class CaseTools:
    def __init__(self, tools: dict[str, _CaseTool], functions: Mapping[str, str], session: Session) -> None:
        self._tools, self._functions, self._session = tools, functions, session
        self.definitions = [
            ToolDefinition(name=name, description=tool.description, parameters=tool.parameters)
            for name, tool in tools.items()
        ]
        # With nothing to tell the model, its first calls are the whole answer.
        self.has_results = bool(functions) or any(tool.result is not None for tool in tools.values())

    async def call_tool(self, call: ToolCall, timeout: float) -> str:
        """Return the tool's result. An invalid `call` returns error text to the model, as in production."""
        if call.name not in self._tools:
            return f"Error: there is no tool named {call.name!r}."
        if not isinstance(call.arguments, dict):
            return "Error: the arguments must be a JSON object."
        result = self._tools[call.name].result
        if function := self._functions.get(call.name):
            pool = self._session.get_pool("answering")
            try:
                result, _ = await pool.call(function, "tool", to_json(call.arguments), timeout)
            except TimeoutError:
                return f"Error: TimeoutError: no result in {timeout:g} seconds"
            except FunctionError as error:
                # In production, a tool that ends its process ends the application too.
                if error.status == "crashed":
                    raise CallError(error.summary) from None
                return (
                    f"Error: {error.error_type}: {error.message}" if error.error_type else f"Error: {error}"
                )
        return "Done." if result is None else to_text(to_json_value(result))
