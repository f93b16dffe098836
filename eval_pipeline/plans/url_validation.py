"""URLs, headers and key variables in a plan. Plans are stored, so none of them may hold a key.

No message here quotes the rejected value.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator

ENV_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
LOOPBACK = "127.0.0.1"

_KEY_NAME = r"api[-_]?key|(access|api|auth)[-_]?token|secret|passw(or)?d|authorization|^token"
_KEY_IN_BODY = re.compile(rf"({_KEY_NAME})\Z", re.I)
_KEY_IN_URL_OR_HEADER = re.compile(
    rf"({_KEY_NAME}|(?<!idempotency-)key|token|auth|credentials?|cookie|signature|^(sig|code|pwd|jwt))\Z",
    re.I,
)
_KEY_VALUE = re.compile(r"\bsk-[\w-]{16,}|^(?i:bearer) +[\w.~+/=-]+\Z")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+\Z", re.ASCII)
_KEY_HINT = "Plans are stored, so put the key in an environment variable and write ${NAME} in its place."


def _is_literal_key(name: str, value: str, key_names: re.Pattern[str]) -> bool:
    if _KEY_VALUE.search(value):
        return True
    return bool(value and key_names.search(name) and not ENV_REFERENCE.search(value))


def _check_url(url: str) -> str:
    url = url.strip()
    if re.match(r"[^/]*//[^/?#]*@", url):
        raise ValueError(
            "the URL holds a user name or password. Plans are stored, so use 'api_key_env', "
            "or a header such as 'Authorization: Basic ${NAME}'."
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s${}]", parts.netloc):
        raise ValueError("the URL must spell out its scheme and host, as in 'http://127.0.0.1:8000/v1'.")
    if "{{" in url:
        raise ValueError("the URL is not a template. Send the case's fields in the body.")
    for name, value in [("path", parts.path), *parse_qsl(parts.query)]:
        if _is_literal_key(name, value, _KEY_IN_URL_OR_HEADER):
            raise ValueError(f"the URL's {name!r} looks like a key. {_KEY_HINT}")
    return url


def _check_headers(headers: Any) -> Any:
    if not isinstance(headers, dict) or not all(isinstance(value, str) for value in headers.values()):
        raise ValueError("headers are names with text values. Write each as 'Name: value'.")
    for name, value in headers.items():
        if not _HEADER_NAME.match(name) or _KEY_VALUE.search(name):
            raise ValueError("a header's name may hold only letters, digits and '-'. Write 'Name: value'.")
        if not value.strip().isprintable():
            raise ValueError(f"the header {name!r} holds a line break or control character. Remove it.")
        if _is_literal_key(name, value, _KEY_IN_URL_OR_HEADER):
            raise ValueError(f"the header {name!r} looks like it holds a key. {_KEY_HINT}")
    return headers


def _check_variable(name: Any) -> Any:
    if isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # Some keys are valid names, but names have no long run of mixed-case or alphanumeric characters.
        segments = re.findall(r"[A-Za-z0-9]{20,}", name)
        if all(text.isalpha() and (text.isupper() or text.islower()) for text in segments):
            return name
    raise ValueError(
        "this must be the name of an environment variable, such as SUPPORT_KEY, and not the key itself. "
        "Plans are stored, so export the key and name its variable here."
    )


def iter_json_strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in the JSON `value`, with its nearest enclosing key."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from iter_json_strings(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from iter_json_strings(item, name)


def reject_literal_keys(body: Any, hint: str = _KEY_HINT) -> Any:
    for name, text in iter_json_strings(body):
        if "{{" not in text and _is_literal_key(name, text, _KEY_IN_BODY):
            raise ValueError(f"{name!r} looks like it holds a key. {hint}")
    return body


def list_referenced_variables(url: str, headers: dict[str, str]) -> list[str]:
    """Return the `${NAME}` variables of `url` and `headers`, except those that stand for a key."""
    parts = urlsplit(url)
    texts = [("path", parts.path), *parse_qsl(parts.query), *headers.items()]
    return [
        variable
        for name, text in texts
        if not _KEY_IN_URL_OR_HEADER.search(name)
        for variable in ENV_REFERENCE.findall(text)
    ]


def normalize_url(url: str) -> str:
    """Return the canonical form of `url`, without its query."""
    parts = urlsplit(url)
    host = LOOPBACK if parts.hostname == "localhost" else parts.hostname or ""
    host = f"[{host}]" if ":" in host else host
    port = "" if parts.port in (None, {"http": 80, "https": 443}.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}{parts.path.rstrip('/')}"


Url = Annotated[str, AfterValidator(_check_url)]
Headers = Annotated[dict[str, str], BeforeValidator(_check_headers)]
HeaderName = Annotated[str, AfterValidator(lambda name: next(iter(_check_headers({name: ""}))))]
VariableName = Annotated[str, BeforeValidator(_check_variable)]
