"""HTTP session setup, with the environment's proxy and certificates."""

import os
import ssl
from functools import cache
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

from eval_pipeline.errors import InputError
from eval_pipeline.plans.secrets import SecretRedactor

# Close idle connections before the 5-second timeout that many servers use.
_KEEPALIVE_SECONDS = 4
_URL_SAFE_CHARACTERS = "%/:=&?+!$,;'@()*[]"


def build_request_url(text: str) -> URL:
    """Parse `text` or raise ValueError. Preserve path and query escapes, since they may be signed."""
    parsed, parts = URL(text), urlsplit(text)
    path, query = quote(parts.path, _URL_SAFE_CHARACTERS), quote(parts.query, _URL_SAFE_CHARACTERS)
    return URL(f"{parsed.scheme}://{parsed.raw_authority}{path}?{query}", encoded=True)


def open_session(ssl_context: ssl.SSLContext | None, proxy: URL | None) -> aiohttp.ClientSession:
    # The runner limits the calls in flight, and times them.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, ssl=ssl_context or True
        ),
        timeout=aiohttp.ClientTimeout(),
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


def get_ssl_context(url: URL, proxy: URL | None) -> ssl.SSLContext | None:
    if "https" not in (url.scheme, proxy and proxy.scheme):
        return None
    return _load_ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _load_ssl_context(file: str | None, directory: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(
            cafile=file or (None if directory else certifi.where()), capath=directory
        )
    except OSError as error:
        raise InputError(
            f"Cannot load the certificates in {file or directory}: {error.strerror}. "
            "Check SSL_CERT_FILE and SSL_CERT_DIR."
        ) from None


def find_proxy(url: URL, secrets: SecretRedactor) -> URL | None:
    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(url.host_port_subcomponent or "") or proxy_bypass(url.host or ""):
        return None
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
    except ValueError:
        proxy = None
    if proxy is None or proxy.scheme not in ("http", "https"):
        raise InputError(
            f"The proxy in {url.scheme.upper()}_PROXY or ALL_PROXY is not an http or https URL. "
            f"Change it, or add {url.host} to NO_PROXY."
        )
    secrets.add_values(proxy.password or "")
    return proxy
