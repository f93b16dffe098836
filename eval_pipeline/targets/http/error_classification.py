"""Classifies server errors as case-specific, transient or fatal."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from eval_pipeline.targets.protocol import ErrorKind
from eval_pipeline.targets.values import get_nested, to_text

_BILLING_CODE = re.compile(r"insufficient_quota|billing|spend_limit|credit_balance")
_BILLING_TEXT = re.compile(r"credit balance is too low|(spend|spending|api usage|workspace usage) limit")
_CONTEXT_OVERFLOW = re.compile(r"context[ _](length|size|window)|prompt is too long|too many (input )?tokens")
_CONTENT_FILTER = re.compile(r"content[ _](filter|policy|management)|moderation|flagged|guardrail")
_INVALID_KEY = re.compile(r"(invalid|incorrect)[ _](x-)?api[ _-]key|api[ _]key[ _](not valid|invalid)")
_UNKNOWN_MODEL = re.compile(r"model_not_found|invalid[ _]model|not a valid model")
_INVALID_PARAMETER = re.compile(
    r"unsupported_(parameter|value)|unknown_parameter|unrecognized request argument"
)
# What an error sent with status 200 would have had as its status.
_IMPLIED_STATUS = {
    429: re.compile(r"rate[ _]?limit|resource_exhausted|too many requests"),
    401: re.compile(r"authenticat|unauthori[sz]ed"),
    403: re.compile(r"permission"),
    400: re.compile(r"invalid_request|invalid_argument|bad[ _]?request"),
}


class ErrorPayload(NamedTuple):
    message: str
    # The error's type, code and the like, in lower case.
    codes: str
    param: str
    status: int | None
    # The request, in lower case.
    sent: str

    @property
    def search_text(self) -> str:
        return f"{self.codes} {self.param} {self.message.lower()}"

    def has_phrase(self, phrase: re.Pattern[str]) -> bool:
        """Search the error for `phrase`, ignoring text echoed from the request, which must not stop a run."""
        match = phrase.search(self.search_text)
        return match is not None and (match[0] in self.codes or match[0] not in self.sent)


def parse_error_payload(data: Any, text: str, request_body: str) -> ErrorPayload:
    data = get_nested(data, 0) or data
    error = get_nested(data, "error") or data
    message = get_nested(error, "message") or get_nested(data, "message") or get_nested(error, "detail")
    code = get_nested(error, "code")
    codes = (
        get_nested(error, "type"),
        code,
        get_nested(error, "status"),
        get_nested(error, "details", "error_code"),
    )
    return ErrorPayload(
        message=to_text(message or (error if isinstance(error, str) else text)),
        codes=" ".join(str(part) for part in codes if part).lower(),
        param=to_text(get_nested(error, "param") or ""),
        status=int(code) if re.fullmatch(r"[45][0-9][0-9]", str(code)) else None,
        sent=request_body.lower(),
    )


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) / per_second
        except KeyError, ValueError:
            continue
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    try:
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    except KeyError, ValueError, OverflowError:
        return None


def classify_error(
    status: int, headers: Mapping[str, str], error: ErrorPayload, variables: Sequence[str]
) -> tuple[ErrorKind, str]:
    """Return the error kind and an explanation without server text. `variables` name the keys' sources."""
    if status < 300:
        implied = (code for code, pattern in _IMPLIED_STATUS.items() if error.has_phrase(pattern))
        status = error.status or next(implied, 400 if _has_known_cause(error) else 500)
    error_kind, explanation = _classify_status(status, headers, error, variables)
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" and error_kind is ErrorKind.CASE:
        return ErrorKind.TRANSIENT, explanation
    if should_retry == "false" and error_kind is not ErrorKind.FATAL:
        return ErrorKind.CASE, explanation
    return error_kind, explanation


def _has_known_cause(error: ErrorPayload) -> bool:
    return any(
        map(
            error.has_phrase,
            (_BILLING_TEXT, _CONTEXT_OVERFLOW, _CONTENT_FILTER, _INVALID_KEY, _UNKNOWN_MODEL),
        )
    )


def _classify_status(
    status: int, headers: Mapping[str, str], error: ErrorPayload, variables: Sequence[str]
) -> tuple[ErrorKind, str]:
    key_hint = f"Check {' and '.join(variables)}." if variables else "The plan sends no key; give it one."
    out_of_credit = (
        ErrorKind.FATAL,
        "the account is out of credit or over its spend limit. Check its billing.",
    )
    if status == 401:
        return ErrorKind.FATAL, f"the key was refused. {key_hint}"
    if _BILLING_CODE.search(error.codes) or (status == 402 and parse_retry_after(headers) is None):
        return out_of_credit
    if status in (402, 429):
        return ErrorKind.RATE_LIMIT, "the server's rate limit was reached."
    if status == 413 or _CONTEXT_OVERFLOW.search(error.search_text if status < 500 else error.codes):
        return ErrorKind.CASE, "the request is too long for the model."
    if status in (408, 409) or status >= 500:
        return ErrorKind.TRANSIENT, "the server failed or is overloaded."
    if error.has_phrase(_CONTENT_FILTER):
        return ErrorKind.CASE, "the provider's content filter refused the request."
    if error.has_phrase(_BILLING_TEXT):
        return out_of_credit
    if status == 403 or error.has_phrase(_INVALID_KEY):
        return ErrorKind.FATAL, f"access was refused. {key_hint}"
    if status in (404, 405, 410) or error.has_phrase(_UNKNOWN_MODEL):
        return ErrorKind.FATAL, "the server has no such address or model. Check both in the plan."
    if status == 407:
        return ErrorKind.FATAL, "the proxy wants a password. Check HTTP_PROXY and HTTPS_PROXY."
    if setting := re.fullmatch(r"temperature|top_p|(top_)?logprobs|max_(completion_)?tokens", error.param):
        return ErrorKind.FATAL, f"the model does not accept this {setting[0]!r}. Change or remove it."
    if error.has_phrase(_INVALID_PARAMETER):
        return (
            ErrorKind.FATAL,
            "the model does not accept one of the plan's settings. Change or remove it.",
        )
    return ErrorKind.CASE, "the server refused the request."
