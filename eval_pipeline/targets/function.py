"""The `python` kind: a user's function."""

from collections.abc import Mapping

from eval_pipeline.errors import InputError
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import PythonTarget
from eval_pipeline.runtime.worker_pool import FunctionError, WorkerPool
from eval_pipeline.targets.protocol import CallError, TargetReply, TargetRequest
from eval_pipeline.targets.results import build_case_input, get_reply_parts, populate_reply
from eval_pipeline.targets.values import MAX_DETAIL_LENGTH, MAX_REPLY_BYTES, to_json, to_text


class FunctionClient:
    def __init__(
        self, spec: PythonTarget, questions: Mapping[str, Question], pool: WorkerPool, timeout: float
    ) -> None:
        self._name, self._questions, self._pool, self._timeout = spec.function, questions, pool, timeout
        if not pool.descriptions[spec.function]["takes_one_argument"]:
            raise InputError(
                f"{spec.function} must take one argument, a dict of the case's fields. Change its signature."
            )

    def prepare_request(self, request: TargetRequest) -> str:
        return to_json(build_case_input(request, self._questions))

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        """Call the function. On timeout, raise TimeoutError after the call has been terminated."""
        try:
            response, seconds = await self._pool.call(self._name, "target", prepared, self._timeout)
        except FunctionError as error:
            location = f" at {error.location}" if error.location and error.status == "raised" else ""
            raise CallError(
                error.summary, f"{error.message[:MAX_DETAIL_LENGTH]}{location}".lstrip()
            ) from None
        result = response["value"]
        raw = to_text(result)
        if len(raw) > MAX_REPLY_BYTES:
            raise CallError(f"{self._name} returned over {MAX_REPLY_BYTES // 10**6} MB.")
        # NaN for a plan's only question is an answer that is not valid, while None is no answer.
        if result is None and not response["is_none"] and len(self._questions) == 1:
            result = dict.fromkeys(self._questions)
        reply = TargetReply(output="", raw=raw, latency_ms=seconds * 1000)
        return populate_reply(get_reply_parts(result, self._questions), self._questions, reply)

    async def aclose(self) -> None:
        pass
