"""Sends one JSON request, without retries. Secrets are redacted from all results and errors."""

import ssl
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin

import aiohttp
from multidict import CIMultiDict

from eval_pipeline.errors import InputError
from eval_pipeline.function_worker.json_values import replace_surrogates, to_json_value
from eval_pipeline.plans.reply_json import parse_json
from eval_pipeline.plans.secrets import SecretRedactor
from eval_pipeline.plans.url_validation import normalize_url
from eval_pipeline.targets.http.error_classification import (
    classify_error,
    parse_error_payload,
    parse_retry_after,
)
from eval_pipeline.targets.http.transport import build_request_url, find_proxy, get_ssl_context, open_session
from eval_pipeline.targets.protocol import CallError, ErrorKind, TargetReply
from eval_pipeline.targets.reply_parts import read_usage
from eval_pipeline.targets.values import MAX_DETAIL_LENGTH, MAX_REPLY_BYTES, get_nested

MAX_ERROR_BODY = 20_000
_DEFAULT_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": "eval-pipeline",
}
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, UnicodeError, zlib.error)


class JsonResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    text: str
    data: Any
    sent: str


class ProviderError(CallError):
    """An error that the server itself reported."""

    # Its codes and message, for telling which part of the request it is about.
    search_text = ""


class HttpConnection:
    def __init__(
        self, url: str, headers: Mapping[str, str], secrets: SecretRedactor, method: str = "POST"
    ) -> None:
        self._display_url = normalize_url(url)
        self._method = method
        self._secrets = secrets
        try:
            self._url = build_request_url(secrets.expand_variables(url, lambda value: quote(value, safe="")))
        except ValueError:
            raise InputError(f"{self._display_url} is not a valid URL. Check it in the plan.") from None
        self._headers = CIMultiDict(_DEFAULT_HEADERS)
        for name, value in headers.items():
            self._headers[name] = secrets.expand_variables(value.strip())
        self._proxy = find_proxy(self._url, secrets)
        self._ssl_context = get_ssl_context(self._url, self._proxy)
        self._session: aiohttp.ClientSession | None = None

    async def send_json(self, body: str) -> JsonResponse:
        """Send `body` and return the response. Raise CallError unless it is a 2xx with a JSON body."""
        # A session needs a running loop, and checking a plan has none.
        self._session = self._session or open_session(self._ssl_context, self._proxy)
        try:
            # A session's own headers would go to the proxy too, with the key among them.
            async with self._session.request(
                self._method,
                self._url,
                headers=self._headers,
                data=body.encode() or None,
                allow_redirects=False,
            ) as http_response:
                content = await _read_body(http_response)
        except _NETWORK_ERRORS as error:
            raise self._build_network_error(error) from None
        original = _decode_body(content, http_response)
        text = self._secrets.redact_text(original)
        try:
            data = parse_json(original)
            if text != original:
                data = to_json_value(data, self._secrets.redact_text)
        except ValueError:
            response = JsonResponse(http_response.status, http_response.headers, text, None, body)
            if response.status < 300:
                raise self.build_malformed_error(response, "is not valid JSON") from None
        else:
            response = JsonResponse(http_response.status, http_response.headers, text, data, body)
        if response.status >= 300:
            raise (
                self._build_redirect_error(response)
                if response.status < 400
                else self.build_provider_error(response)
            )
        return response

    def build_provider_error(self, response: JsonResponse) -> ProviderError:
        """Build the error that `response` reports by its status or in its body."""
        error = parse_error_payload(response.data, response.text, response.sent)
        error_kind, explanation = classify_error(
            response.status, response.headers, error, self._secrets.variables
        )
        provider_error = self._build_error(response, explanation, error.message, error_kind, ProviderError)
        provider_error.search_text = error.search_text
        return provider_error

    def build_malformed_error(
        self, response: JsonResponse, problem: str, error_kind: ErrorKind = ErrorKind.TRANSIENT
    ) -> CallError:
        return self._build_error(response, f"the reply {problem}.", response.text, error_kind, CallError)

    def _build_redirect_error(self, response: JsonResponse) -> CallError:
        try:
            # Following the redirect would send the API key to an arbitrary host.
            location = normalize_url(urljoin(self._display_url, response.headers.get("location", "")))
        except ValueError:
            location = "another address"
        explanation = (
            f"the server redirects to {self._sanitize_detail(location)}. If you trust it, put it in the plan."
        )
        return self._build_error(response, explanation, "", ErrorKind.FATAL, CallError)

    def _build_error[ErrorT: CallError](
        self,
        response: JsonResponse,
        explanation: str,
        detail: str,
        error_kind: ErrorKind,
        error_class: type[ErrorT],
    ) -> ErrorT:
        raw = self._secrets.redact_error(response.text)[:MAX_ERROR_BODY]
        usage = read_usage(get_nested(response.data, "usage"))
        return error_class(
            f"HTTP {response.status}: {explanation}",
            self._sanitize_detail(detail),
            fault=error_kind,
            retry_after=parse_retry_after(response.headers),
            reply=TargetReply(output="", raw=raw, status=response.status, usage=usage),
        )

    def _build_network_error(self, error: Exception) -> CallError:
        error_kind = ErrorKind.FATAL
        if isinstance(error, ssl.SSLCertVerificationError):
            summary = (
                f"The certificate of {self._display_url} is not trusted."
                " Set SSL_CERT_FILE to its authority's."
            )
        elif isinstance(error, aiohttp.ClientHttpProxyError) and error.status in (403, 407):
            summary = f"The proxy refused the connection with HTTP {error.status}. Check HTTPS_PROXY."
        elif isinstance(error, aiohttp.ClientConnectorError):
            summary, error_kind = (
                f"Cannot connect to {self._display_url}. Check that the server is up.",
                ErrorKind.TRANSIENT,
            )
        else:
            summary, error_kind = (
                f"The reply from {self._display_url} broke off or was garbled.",
                ErrorKind.TRANSIENT,
            )
        return CallError(summary, self._sanitize_detail(str(error) or type(error).__name__), fault=error_kind)

    def _sanitize_detail(self, text: str) -> str:
        # Truncate after redacting, or a prefix of a key could remain.
        return " ".join(replace_surrogates(self._secrets.redact_error(text))[:MAX_DETAIL_LENGTH].split())

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


async def _read_body(response: aiohttp.ClientResponse) -> bytes | bytearray:
    content = bytearray()
    while chunk := await response.content.readany():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise _build_size_error(response)
    # No JSON or text starts like gzip, and the session would inflate it without a bound.
    if not content.startswith(b"\x1f\x8b"):
        return content
    inflated = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, MAX_REPLY_BYTES + 1)
    if len(inflated) > MAX_REPLY_BYTES:
        raise _build_size_error(response)
    return inflated


def _build_size_error(response: aiohttp.ClientResponse) -> CallError:
    summary = f"The reply is over {MAX_REPLY_BYTES // 10**6} MB, the limit."
    return CallError(summary, reply=TargetReply(output="", status=response.status))


def _decode_body(content: bytes | bytearray, response: aiohttp.ClientResponse) -> str:
    try:
        return content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        try:
            return replace_surrogates(content.decode(response.charset or "utf-8", "replace"))
        except LookupError, ValueError:
            return content.decode(errors="replace")
