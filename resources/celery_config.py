"""Validates the extra and the two URLs that the `celery` setting needs. No message includes a URL."""

import os
import re
from importlib.util import find_spec
from urllib.parse import urlsplit

from eval_pipeline.errors import InputError
from eval_pipeline.plans.secrets import SecretRedactor
from eval_pipeline.settings import CelerySettings

# Celery would take these in place of the broker that it is given.
_CELERY_VARIABLES = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL")
_UNESCAPED_PATTERN = re.compile(r"\s|%00|%(?![0-9A-Fa-f]{2})")


def require_celery_extra() -> None:
    if not all(map(find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
        raise InputError(
            "The setting 'celery' needs the extra of that name. In a clone of eval-pipeline, run "
            "`pip install '.[celery]'` or `uv tool install '.[celery]'`."
        )


def _read_url(variable: str, schemes: tuple[str, ...], url_format: str) -> str:
    url = SecretRedactor().read_variable(variable)
    try:
        parts = urlsplit(url)
        # An unescaped password ends the host early, and a client's error would then quote part of it.
        is_valid = parts.scheme in schemes and parts.hostname and parts.port != 0
        is_valid = is_valid and url.count("@") == parts.netloc.count("@") <= 1
        is_valid = is_valid and not _UNESCAPED_PATTERN.search(url)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"The environment variable {variable} must have the form {schemes[0]}://{url_format}, "
            "with any special character in the password percent-encoded."
        )
    return url


def get_broker_url(settings: CelerySettings) -> str:
    url = _read_url(settings.broker_env, ("redis", "rediss"), ":PASSWORD@HOST:PORT/NUMBER")
    if not (urlsplit(url).path.strip("/") or "0").isdecimal():
        raise InputError(
            f"The URL in {settings.broker_env} must end in the number of a database, such as /0."
        )
    for variable in _CELERY_VARIABLES:
        if os.environ.get(variable, "") not in ("", url):
            raise InputError(
                f"Celery would use {variable} in place of {settings.broker_env}. Unset {variable}."
            )
    return url


def get_postgres_url(variable: str) -> str:
    return _read_url(variable, ("postgresql+psycopg2",), "USER:PASSWORD@HOST:PORT/DATABASE")
